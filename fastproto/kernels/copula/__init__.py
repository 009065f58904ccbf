"""The confidence model's likelihood, and the normal probabilities that it needs."""
