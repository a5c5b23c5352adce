"""What stores do to messages of any format. It imports nothing from turncontext."""


def _key(message):
    return "parts" if "parts" in message else "content"


def _is_text(message):
    content = message.get(_key(message))
    is_input = message.get("role") in ("user", "developer", "system")
    return is_input and (isinstance(content, str) or all("text" in part for part in content))


def _parts(message, like):
    content = message[_key(message)]
    if not isinstance(content, str):
        return content
    template = next(m["content"][0] for m in like if not isinstance(m["content"], str))
    return [template | {"text": content}]


def with_parts_joined(messages, separator="\n\n"):
    """Each message of text keeps one part."""
    joined = []
    for message in messages:
        if _is_text(message) and not isinstance(message[_key(message)], str):
            parts = _parts(message, [message])
            text = separator.join(part["text"] for part in parts)
            message = message | {_key(message): [parts[0] | {"text": text}]}
        joined.append(message)
    return joined


def with_neighbours_merged(messages):
    """Neighbouring messages of text in one role become one."""
    merged = []
    for message in messages:
        last = merged[-1] if merged else {}
        if _is_text(message) and _is_text(last) and last["role"] == message["role"]:
            both = [last, message]
            if all(isinstance(m[_key(m)], str) for m in both):
                merged[-1] = last | {"content": f"{last['content']}\n\n{message['content']}"}
            else:
                merged[-1] = last | {_key(last): [part for m in both for part in _parts(m, both)]}
        else:
            merged.append(message)
    return merged
