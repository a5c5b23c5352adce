class Unfit(Exception):
    """A change and a text do not go together, so the section has to be stated whole."""
