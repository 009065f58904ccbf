"""From the IR to source code for Numba and for Stan."""
