"""Lists the public names of the installed release, with the parameters of each."""

import inspect
from importlib import import_module

MODULES = [
    f"turncontext{suffix}"
    for suffix in (
        "",
        ".codex",
        ".fragments",
        ".integrations",
        ".integrations.langchain",
        ".integrations.openai_agents",
        ".integrations.pydantic_ai",
        ".session",
        ".session.postgres",
        ".testing",
        ".testing.edits",
        ".testing.stores",
        ".visibility",
    )
]


def listing():
    """One line a name, such as `turncontext:Session.rollback(self, turns=)`."""
    for module in map(import_module, MODULES):
        defined = [
            name
            for name, value in vars(module).items()
            if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__
        ]
        for name in sorted(getattr(module, "__all__", defined)):
            value = getattr(module, name)
            yield f"{module.__name__}:{name}{_parameters(value) if _is_ours(value) else ''}"
            classes = filter(_is_ours, value.__mro__) if inspect.isclass(value) else ()
            for member in sorted({key for kind in classes for key in vars(kind) if key[0] != "_"}):
                found = getattr(value, member)
                shown = _parameters(found) if inspect.isroutine(found) else ""
                yield f"{module.__name__}:{name}.{member}{shown}"


def _is_ours(value):
    return callable(value) and getattr(value, "__module__", "").startswith("turncontext")


def _parameters(value):
    try:
        given = inspect.signature(value).parameters.values()
    except (ValueError, NameError):  # an exception that adds nothing to a built-in one
        return ""
    bare = [
        p.replace(annotation=p.empty, default=p.default if p.default is p.empty else 0)
        for p in given
    ]
    return str(inspect.Signature(bare)).replace("=0", "=")
