"""Which column of a table is which, and how its cells are written, in files and frames alike."""
