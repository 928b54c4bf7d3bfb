"""What the models that learn by stochastic gradient descent share: one formula, term by term."""
