"""The providers' message formats. No other code knows what a message looks like.

A `Format` reads one message into a `Message`, and writes text and aborted results. Pairing,
repairing and placing are written once, on `Message`.
"""
