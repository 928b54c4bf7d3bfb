"""Ratings and ids, readers, named data sets, the generator and splits."""
