"""Many rounds of simulating and fitting."""
