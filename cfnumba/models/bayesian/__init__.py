"""`BayesianSVDpp`: its Markov chain (`chain`), and what is kept of the draws (`posterior`)."""
