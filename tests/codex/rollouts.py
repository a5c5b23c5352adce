"""Writes small rollouts in Codex's formats, with text of our own."""

import json
import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PLAN = "Plan only. Do not edit any file."
BASE_INSTRUCTIONS = "You are model-a."


def message(role, *texts, **more):
    kind = "output_text" if role == "assistant" else "input_text"
    content = [{"type": kind, "text": text} for text in texts]
    return {"type": "message", "role": role, "content": content, **more}


def user(*texts, **more):
    return message("user", *texts, **more)


def assistant(*texts):
    return message("assistant", *texts)


def developer(*texts, **more):
    return message("developer", *texts, **more)


def stamp(turn_id, *kinds):
    noted = {"turn_id": turn_id, "content_item_kinds": list(kinds)}
    return {"internal_chat_message_metadata_passthrough": noted}


def call(call_id, kind="function_call"):
    return {"type": kind, "name": "shell", "arguments": "{}", "call_id": call_id}


def output(call_id, text="done", kind="function_call_output"):
    return {"type": kind, "call_id": call_id, "output": text}


def permissions(text="Write in the workspace."):
    return f"<permissions instructions>\n{text}\n</permissions instructions>"


def mode(text=PLAN):
    return f"<collaboration_mode>{text}</collaboration_mode>"


def model_switch(instructions):
    return f"<model_switch>\nAnother model goes on from here.\n\n{instructions}\n</model_switch>"


def environment(**facts):
    children = "".join(f"  <{name}>{value}</{name}>\n" for name, value in facts.items())
    return f"<environment_context>\n{children}</environment_context>"


def agents_md(text):
    return f"# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>\n{text}\n</INSTRUCTIONS>"


def bundle(*developer_texts, cwd="/repo", **facts):
    block = environment(cwd=cwd, shell="bash", **facts)
    return [developer(permissions(), *developer_texts), user(block)]


def in_mode(name, instructions=None):
    return {"mode": name, "settings": {"developer_instructions": instructions}}


def record(kind, payload):
    return {"timestamp": "2026-03-02T09:00:00.000Z", "type": kind, "payload": payload}


def encode(one):
    return json.dumps(one, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def compress(data):
    return zstd.compress(data)


def texts(items):
    """Each message's first text, and the type of anything else."""
    return [item["content"][0]["text"] if "role" in item else item["type"] for item in items]


class Writer:
    """Each method appends records and returns the writer. Settings persist from turn to turn."""

    def __init__(self, release="0.136.0", thread_id="thread-1", **header):
        self.lines, self.turns = [], 0
        self.is_paginated = header.get("history_mode") == "paginated"
        self.settings = {
            "cwd": "/repo",
            "approval_policy": "on-request",
            "sandbox_policy": {"type": "workspace-write"},
            "model": "model-a",
        }
        self.header(thread_id, release, **header)

    def header(self, thread_id, release="0.136.0", **more):
        base = {"base_instructions": {"text": BASE_INSTRUCTIONS}}
        return self.add("session_meta", {"id": thread_id, "cli_version": release, **base, **more})

    def add(self, kind, payload):
        ordinal = {"ordinal": len(self.lines)} if self.is_paginated else {}
        return self.raw(encode(record(kind, payload) | ordinal))

    def raw(self, line):
        self.lines.append(line)
        return self

    def items(self, *items):
        for item in items:
            self.add("response_item", item)
        return self

    def event(self, kind, **fields):
        return self.add("event_msg", {"type": kind, **fields})

    def start(self):
        self.turns += 1
        return self.event("task_started", turn_id=f"t{self.turns}")

    def context(self, **changes):
        self.settings |= changes
        return self.add("turn_context", {"turn_id": f"t{self.turns}", **self.settings})

    def world(self, full=False, **state):
        return self.add("world_state", {"full": full, "state": state})

    def ask(self, text=None):
        text = text or f"question {self.turns}"
        return self.items(user(text)).event("user_message", message=text)

    def answer(self):
        return self.items(assistant(f"answer {self.turns}")).end()

    def end(self):
        return self.event("task_complete", turn_id=f"t{self.turns}")

    def turn(self, *updates, **changes):
        return self.start().items(*updates).context(**changes).ask().answer()

    def compacted(self, *replacement):
        return self.add("compacted", {"message": "", "replacement_history": list(replacement)})

    def compact(self, *replacement):
        """A manual compaction, which is framed like a turn but is none."""
        self.event("task_started", turn_id="compacting").items(assistant("a summary"))
        return self.compacted(*replacement).event("task_complete", turn_id="compacting")

    def rollback(self, turns):
        return self.event("thread_rolled_back", num_turns=turns)

    def data(self):
        return b"".join(self.lines)

    def save(self, folder, name="rollout.jsonl"):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.data())
        return path
