"""One function for each figure. Each returns a Matplotlib figure that pyplot knows nothing of."""
