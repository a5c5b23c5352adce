"""Renders the chat templates in the trl wheel, as transformers does."""

import json
import zipfile
from pathlib import PurePath

from jinja2 import TemplateError
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tests.servers.installed import installed


def template_sources():
    (wheel,) = installed().glob("trl-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {
            path.stem: archive.read(str(path)).decode()
            for path in map(PurePath, archive.namelist())
            if path.suffix == ".jinja" and "_training" not in path.stem
        }


class _Generation(Extension):
    """`{% generation %}` only marks text for training."""

    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return parser.parse_statements(["name:endgeneration"], drop_needle=True)


def _raise(message):
    raise TemplateError(message)


def renderer(source):
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    environment.filters["tojson"] = lambda value, ensure_ascii=False, **options: json.dumps(
        value, ensure_ascii=ensure_ascii, **options
    )
    environment.globals.update(
        raise_exception=_raise, strftime_now=lambda _: "today", bos_token="<s>", eos_token="</s>"
    )
    template = environment.from_string(source)
    return lambda messages, tools: template.render(
        messages=[_with_parsed_arguments(message) for message in messages],
        add_generation_prompt=True,
        **({"tools": tools} if tools else {}),
    )


def _with_parsed_arguments(message):
    """Servers hand a call's arguments to the template as a mapping."""
    if "tool_calls" not in message:
        return message
    calls = [
        call | {"function": function | {"arguments": json.loads(function["arguments"])}}
        for call in message["tool_calls"]
        for function in [call["function"]]
    ]
    return message | {"tool_calls": calls}
