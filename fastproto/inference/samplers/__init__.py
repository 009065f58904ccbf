"""The samplers that run on the compiled likelihood, and what they share with Stan."""
