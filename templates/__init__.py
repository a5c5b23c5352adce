"""The built-in wording: one jinja2 file for each fragment."""
