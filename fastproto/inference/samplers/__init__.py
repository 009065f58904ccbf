"""The samplers that run on the compiled likelihood."""
