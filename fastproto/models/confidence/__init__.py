"""Ratings, response times and a binary response under a Gaussian copula."""
