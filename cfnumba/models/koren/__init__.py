"""Koren's models, which learn by stochastic gradient descent."""
