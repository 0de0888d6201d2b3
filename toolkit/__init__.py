"""Run the same work under several conditions, keep every reply, and score it.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that start-up stays quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
