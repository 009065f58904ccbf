"""What a simulated agent is shown, and how its feedback is decided."""
