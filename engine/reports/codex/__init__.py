"""Reads, replays and audits the rollouts that Codex writes. docs/reference/codex.md is the manual.

A rollout is a JSONL file of *records*. Some hold an *item* of the model's history, some the
settings that were in force, and some an event, such as the start of a turn or a rollback.

The modules form three layers, and each layer uses only those before it:

1. Read the file. `line_file` yields lines, `records` decodes them, and `rollout`
   joins a file to its parents. `entries` reduces an item to a small entry, `statements` finds
   what it tells the model, and `settings` reads what was true.
2. Follow the thread. `thread` makes one pass over the records. It keeps the `history` and the
   `turns` as Codex had them, and tells its observers what happens. Start reading there.
3. Report. `replayer`, `auditor`, `timeline` and `importing` each observe that pass. `request`
   turns entries back into items. `mismatches`, `coverage` and `sentences` serve the auditor.
"""
