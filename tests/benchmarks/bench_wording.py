"""Does a model act on updates? Asks any Chat Completions server, at temperature 0.

    python -m tests.benchmarks.bench_wording URL --model NAME

To try a wording, give --templates with `--half tuning`, and judge it on `--half held-out`.
"""

import argparse
import json
import os
import re
from collections import Counter
from pathlib import Path

from openai import OpenAI

from tests.benchmarks.questions import about_amendments, about_settings, about_withdrawals
from tests.benchmarks.shapes import SHAPES, requests
from turncontext import Wording

HALVES = {"both": slice(None), "tuning": slice(0, None, 2), "held-out": slice(1, None, 2)}
TOPICS = {
    "settings": about_settings,
    "withdrawals": about_withdrawals,
    "amendments": about_amendments,
}
MAX_TOKENS = 20


class Model:
    """Asks each request once. With a file of replies, a run can be resumed or scored again."""

    def __init__(self, client, name, file):
        self._client, self._name, self._file = client, name, file
        lines = file.read_text(encoding="utf-8").splitlines() if file and file.exists() else []
        self._replies = {json.dumps(body): reply for body, reply in map(json.loads, lines)}

    def reply(self, messages):
        body = {"model": self._name, "messages": messages, "max_tokens": MAX_TOKENS}
        key = json.dumps(body)
        if key not in self._replies:
            response = self._client.chat.completions.create(**body, temperature=0)
            self._replies[key] = response.choices[0].message.content or ""
            if self._file:
                with self._file.open("a", encoding="utf-8") as file:
                    print(json.dumps([body, self._replies[key]]), file=file)
        return self._replies[key]


def score(model, questions, shape, *, show=False):
    """For each kind of question, how many were answered right and how many were asked."""
    right, asked = Counter(), Counter()
    for question in questions:
        *_, messages = requests(question.turns, shape)
        reply = model.reply(messages)
        is_right = question.is_answered_by(reply)
        right[question.kind] += is_right
        asked[question.kind] += 1
        if show:
            verdict = "right" if is_right else "WRONG"
            print(f"  {verdict} {question.kind}: {question.turns[-1].user} {reply!r}", flush=True)
    return {kind: (right[kind], asked[kind]) for kind in asked}


def parse(words):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", help="such as http://127.0.0.1:8080/v1")
    parser.add_argument("--model")
    parser.add_argument("--key-env", metavar="NAME", help="the variable that holds the key")
    parser.add_argument("--about", choices=TOPICS, default="settings")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--kinds", metavar="REGEX", default="", help="ask only these")
    parser.add_argument("--half", choices=HALVES, default="both")
    parser.add_argument("--templates", metavar="FOLDER", help="override the built-in wording")
    parser.add_argument("--replies", metavar="FILE", type=Path, help="keep and reuse replies")
    parser.add_argument("--show", action="store_true", help="print every reply")
    arguments = parser.parse_args(words)
    if arguments.url and not arguments.model:
        parser.error("a URL needs --model")
    return arguments


def main(words=None):
    arguments = parse(words)
    if not arguments.url:
        print("skipped: it needs a server's URL and --model")
        return
    key = os.environ[arguments.key_env] if arguments.key_env else "none"
    model = Model(OpenAI(base_url=arguments.url, api_key=key), arguments.model, arguments.replies)
    wording = Wording.from_folder(arguments.templates) if arguments.templates else Wording()
    groups = list(TOPICS[arguments.about](wording))
    questions = [
        question
        for group in groups[HALVES[arguments.half]]
        for question in group
        if re.search(arguments.kinds, question.kind)
    ]
    if arguments.about == "amendments":
        # All of one form open alike, which a prompt cache can use.
        questions.sort(key=lambda question: question.kind.partition(",")[0])
    for shape in arguments.shapes:
        for kind, (right, asked) in score(model, questions, shape, show=arguments.show).items():
            print(f"{shape}, {kind}: {right} of {asked}", flush=True)


if __name__ == "__main__":
    main()
