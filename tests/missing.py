"""What a test does when a program that it needs is not there."""

import os

import pytest


def lacking(reason):
    """`reason` says how to get it. CI installs everything, so there the test fails."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
