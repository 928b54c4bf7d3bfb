"""Models that refit all the users given the items, then all the items given the users."""
