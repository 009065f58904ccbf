"""Reading data files into `Trials`."""
