"""What a harness is, what it meets in a turn, and the one for a `Session`."""
