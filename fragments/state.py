"""Only for `pickle`: a framework's checkpoint from release 0.1 names this module."""

from turncontext.fragments.extras import State

__all__ = ["State"]
