"""The samplers' inner loops."""
