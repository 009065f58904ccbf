"""The largest inputs accepted. Each is far above real use, and larger input is refused at once."""

ROWS = 100_000_000  # trials in memory at one time, over all subjects
UNPACKED = 2**30  # bytes in a compressed file
TRIALS = 1_000_000  # trials of one subject
SUBJECTS = 2_000_000
FEATURES = 256
CATEGORIES = 256
EXEMPLARS = 20_000  # distinct stimuli of one series, for a learner that stores them
STATE = 2**23  # numbers in the state of a step learner
LEVELS = 101  # levels of a rating scale
GROUPS = 64  # groups of one covariate or predictor
LOG_PRIOR_SD = 20  # the prior SD of a parameter log_x
POSTERIOR_CELLS = 2**30  # subjects × draws × parameters in one fit, which is 8 GB
DRAWS = 1_000_000  # posterior draws for one subject
AGENTS = 100_000_000  # per case of a prior predictive simulation, which streams them
CASES = 10_000  # models × scenarios × grid points of a prior predictive simulation
STUDY_NUMBERS = 1_000_000_000  # conditions × replications × stored columns, in one study
