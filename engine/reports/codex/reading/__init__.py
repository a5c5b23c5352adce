"""A rollout's files, lines and records, and what each record holds."""
