"""Samplers, the convergence gate, and the `Fit` that they all return."""
