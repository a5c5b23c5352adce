"""Only for `pickle`: a framework's checkpoint from release 0.1 names this module."""

from turncontext.rules.beliefs import Belief

Told = Belief
