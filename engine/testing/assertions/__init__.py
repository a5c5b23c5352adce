"""Judges requests, in any format. Nothing here knows of a harness or a scenario."""
