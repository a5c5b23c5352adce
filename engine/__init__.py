"""Keep an LLM agent's picture of its settings true by appending only what changed."""

import lazy_loader

# `__init__.pyi` lists the exports. Each loads on first use, so a command starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
