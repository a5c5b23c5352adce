"""Settings that the adapters' tests share, and a check of what arrived."""

import threading

from pydantic import BaseModel

from tests.integrations.loopback import Reply, call
from tests.integrations.wire_harness import as_read
from turncontext import CollaborationMode, Environment, Permissions, TurnContext
from turncontext.testing import assert_append_only, assert_current, assert_no_repeats

HERE = Environment("/repo", "bash")
PLANNING = TurnContext(
    permissions=Permissions("read-only", "never"),
    collaboration_mode=CollaborationMode("plan"),
    environment=HERE,
)
WORKING = TurnContext(permissions=Permissions("workspace-write", "never"), environment=HERE)
ROLES = {"responses": "developer", "chat": "developer", "anthropic": "user", "gemini": "user"}
# The first bytes of a PNG file, in base64.
PNG = "iVBORw0KGgo="
# A turn in which the model reasons and makes two calls at once, then a turn in which it reasons.
THINKING = (Reply(calls=("work", "work"), thinks=True), Reply(thinks=True), Reply(thinks=True))


class Verdict(BaseModel):
    """Structured output that the server's empty arguments satisfy."""

    fine: bool = True


class Settings:
    """A `get_context` whose plan mode ends when its tool is called."""

    context = PLANNING

    def __call__(self):
        return self.context

    def work(self) -> str:
        """Do some work."""
        self.context = WORKING
        return "Worked."


def unavailable():
    raise LookupError("no settings")


def check(requests, contexts, role="developer", *, appends=True):
    """Each request is true of its context and repeats nothing, and extends the one before."""
    read = [as_read(request, role) for request in requests]
    for items, context in zip(read, contexts, strict=True):
        assert_current(items, context)
        assert_no_repeats(items)
    if appends and len(read) > 1:
        assert_append_only(*read)


def texts(request):
    return [part["text"] for item in request.items for part in item.get("content", ())]


def withdraws_plan_mode(request):
    return any(text.startswith("<collaboration_mode>\n<withdrawn/>") for text in texts(request))


def in_step(provider):
    """Hold each request until the other conversation's has come. A turn has one tool call."""
    both = threading.Barrier(2, timeout=20)

    def reply_to(request):
        both.wait()
        kinds = [item["type"] for item in request.items]
        replies = sum(item.get("role") == "assistant" for item in request.items)
        return call("work") if kinds.count("function_call") == replies else Reply()

    provider.reply_to = reply_to


def check_both(provider, role="developer"):
    """Ann planned and then worked, while Bob did the reverse."""
    for name, first, second in (("Ann", PLANNING, WORKING), ("Bob", WORKING, PLANNING)):
        own = [request for request in provider.requests if name in texts(request)]
        check(own, [first, first, second, second], role)
