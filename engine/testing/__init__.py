"""Finds context bugs in any harness, with no model and no network."""

import lazy_loader

# `__init__.pyi` lists the exports. Each loads on first use, so every pytest run starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
