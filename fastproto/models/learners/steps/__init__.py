"""A `StepLearner`'s source, read once and run as plain Python, on lanes, or on one number."""
