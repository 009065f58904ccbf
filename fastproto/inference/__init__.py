"""Fitting a model: the samplers, the convergence gate, and the `Fit` that results."""
