import tracemalloc

from turncontext import Section, TurnContext, build_initial_context
from turncontext.fragments.caching import MOST_BYTES, cached_by_size


def test_the_entry_used_longest_ago_goes_when_the_bytes_run_out():
    calls = []
    cached = cached_by_size(calls.append, lambda _, key: MOST_BYTES * (2 if key == "!" else 0.4))
    for key in "aba!!cab":
        cached(key)
    assert "".join(calls) == "ab!!cb"


def test_large_sections_are_not_kept_once_their_contexts_are_gone():
    build_initial_context(TurnContext(extra={"notes": Section("warm")}))
    tracemalloc.start()
    try:
        for number in range(60):
            build_initial_context(TurnContext(extra={"notes": Section(f"{number}" * 400_000)}))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2 * MOST_BYTES
