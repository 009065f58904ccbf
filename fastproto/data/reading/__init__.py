"""From a lab's files to `Trials`."""
