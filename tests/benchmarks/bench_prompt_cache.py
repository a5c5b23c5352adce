"""How many prompt tokens a real llama.cpp evaluates, with updates and with a rewritten prompt.

.ci/servers .venv/bin/python -m tests.benchmarks.bench_prompt_cache
"""

import os

from openai import OpenAI

from tests.benchmarks.shapes import Turn, requests
from tests.benchmarks.timing import report
from tests.servers.installed import MISSING, VARIABLE
from tests.servers.llama import llama_server
from turncontext import Environment, Permissions, TurnContext

TURNS, CHANGES = 60, 12


def conversation():
    """The sandbox and the working directory take turns to change, at even intervals."""
    for number in range(TURNS):
        changes = number * (CHANGES + 1) // TURNS
        context = TurnContext(
            permissions=Permissions(["read-only", "workspace-write"][(changes + 1) // 2 % 2]),
            environment=Environment(cwd=f"/srv/part{changes // 2}"),
        )
        user = f"What does step {number} of the build do, and is it safe to run it again?"
        yield Turn(context, user, f"Step {number} copies the files. It is safe to run again.")


def evaluated_tokens(url, shape):
    client = OpenAI(base_url=f"{url}/v1", api_key="none")
    total = 0
    for messages in requests(conversation(), shape):
        usage = client.chat.completions.create(model="any", messages=messages, max_tokens=1).usage
        total += usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens
    return total


def main():
    if VARIABLE not in os.environ:
        print(f"skipped: {MISSING}")
        return
    tokens = {}
    for shape in ("inline", "rewritten"):
        # A new server, with nothing cached. The counts do not depend on the model's layers.
        with llama_server(model="one-layer") as url:
            tokens[shape] = evaluated_tokens(url, shape)
        print(f"{shape}: {tokens[shape]:,} prompt tokens evaluated", flush=True)
    report("inline / rewritten", tokens["inline"] / tokens["rewritten"], at_most=0.2)


if __name__ == "__main__":
    main()
