"""Running it: fitting, searching and scoring, here or on other workers."""
