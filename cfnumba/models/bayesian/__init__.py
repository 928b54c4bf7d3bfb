"""The Gibbs sampler behind `BayesianSVDpp`, and what is kept of its draws."""
