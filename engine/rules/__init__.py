"""The settings diff."""
