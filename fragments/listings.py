"""Only for `pickle`: a framework's checkpoint from release 0.1 names this module."""

from turncontext.fragments.settings import Apps, Entry, Plugins, Skills

__all__ = ["Apps", "Entry", "Plugins", "Skills"]
