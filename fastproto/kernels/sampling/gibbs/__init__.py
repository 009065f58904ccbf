"""The Metropolis-Hastings moves of a population, for B chains side by side.

A ``propose_`` kernel fills a proposal and its log acceptance ratio, apart from the likelihood and
the prior of the population mean. Those are the model's, so the caller adds them before it calls an
``accept_`` kernel. Each call takes its random numbers from a key of its own.
"""
