"""What replay, timeline and audit return, and their reading of turncontext's own logs."""
