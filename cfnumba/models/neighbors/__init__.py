"""Similarities, and the models that predict from the neighbours of each pair."""
