"""The results of the reporting commands, and how they read turncontext's own logs."""
