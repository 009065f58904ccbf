"""Bayesian models of category learning, fitted, recovered and calibrated in seconds.

The public names are listed in ``__init__.pyi`` and imported on first use, which keeps the
command line quick to start.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
