"""Short ways to write and read conversation items."""

from tests.checker import block, texts


def user(*parts):
    content = [{"type": "input_text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"type": "message", "role": "user", "content": content}


def developer(*parts):
    return {**user(*parts), "role": "developer"}


def assistant(text="Done."):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


def call(call_id="c1"):
    return {"type": "function_call", "call_id": call_id, "name": "shell", "arguments": "{}"}


def output(call_id="c1", text="ok"):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def compaction():
    return {"type": "compaction", "encrypted_content": "opaque"}


def all_texts(items):
    return [text for item in items for text in texts(item)]


def sections(items):
    """The sections that the items speak of, in order."""
    blocks = (block(item.get("role"), text) for item in items for text in texts(item))
    return [found[0] for found in blocks if found]


def said(items, section):
    """Every text about one section, in order."""
    return [
        text
        for item in items
        for text in texts(item)
        if (block(item.get("role"), text) or [None])[0] == section
    ]
