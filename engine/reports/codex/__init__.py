"""Reads, replays and audits the rollouts that Codex writes."""
