"""The history and the requests, as Codex rebuilds them from a rollout."""
