"""Stan as the reference: building its programs, sampling and scoring."""
