"""Out-of-sample scores, and comparing models by them."""
