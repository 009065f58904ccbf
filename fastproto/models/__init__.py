"""Parameters, priors, likelihood and simulation of each model."""
