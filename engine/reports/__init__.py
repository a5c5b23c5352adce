"""The library behind the commands. Nothing here prints.

`sources` reads a file as a session log (`log_*`) or as a Codex rollout (`codex/`). Either gives the
same results, which `replay`, `timeline` and `findings` define. `labels`, `transcript` and `page/`
put those into words. `probe` and `demo` do the work of the commands of those names.
"""
