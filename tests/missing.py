"""What a test does when a program that it needs is not there."""

import os

import pytest


def lacking(reason):
    """`reason` starts with "no " and says how to get it. In CI, which has all, the test fails."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
