"""Reading the ratings and titles files that people have."""
