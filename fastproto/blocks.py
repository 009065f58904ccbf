"""How many numbers to work on at a time, wherever a large job is cut into blocks."""

CACHE_CELLS = 2**17  # few enough to stay in a core's cache
BLOCK_CELLS = 2**21  # few enough to hold several arrays of, in each thread
