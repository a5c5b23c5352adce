"""The estimate of tokens against real tokenizers, by kind of text, and its speed.

tiktoken downloads its two vocabularies, or reads them from `TIKTOKEN_CACHE_DIR`. The weights were
fitted on the samples of seed 1, so this takes another seed.
"""

import time
from collections import defaultdict

import tiktoken

from tests.benchmarks.token_samples import collect_samples
from turncontext.tokens import estimate_text_tokens

ENCODINGS = ("o200k_base", "cl100k_base")


def estimate_by_bytes(text):
    return len(text.encode()) / 4


def describe_ratios(texts_by_name, estimate, encoding):
    """Return the lowest and the highest ratio of estimate to count among the named sources."""
    ratios = []
    for texts in texts_by_name.values():
        count = sum(len(encoding.encode_ordinary(text)) for text in texts)
        ratios.append(sum(map(estimate, texts)) / count)
    return f"{min(ratios):.2f} to {max(ratios):.2f}"


def measure_time(count, text):
    start = time.process_time()
    count(text)
    return time.process_time() - start


def main():
    try:
        encodings = [tiktoken.get_encoding(name) for name in ENCODINGS]
    except OSError as error:
        print(f"Skipped, since tiktoken has no vocabularies: {error}")
        return
    samples = list(collect_samples(seed=2))
    kinds = defaultdict(lambda: defaultdict(list))
    for kind, name, text in samples:
        kinds[kind][name].append(text)

    print(f"| Text | {' | '.join(ENCODINGS)} | Bytes / 4, against {ENCODINGS[0]} |")
    for kind, texts in kinds.items():
        cells = [describe_ratios(texts, estimate_text_tokens, one) for one in encodings]
        cells.append(describe_ratios(texts, estimate_by_bytes, encodings[0]))
        print(f"| {kind} | {' | '.join(cells)} |")

    text = "\n".join(text for _, _, text in samples)
    ours = measure_time(estimate_text_tokens, text)
    theirs = measure_time(encodings[0].encode_ordinary, text)
    tenfold = measure_time(estimate_text_tokens, text * 10)
    print(f"Time against {ENCODINGS[0]}: {ours / theirs:.2f}")
    print(f"Time for ten times the text: {tenfold / ours:.1f}")


if __name__ == "__main__":
    main()
