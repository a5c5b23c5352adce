"""Checks what a scenario expects of the latest request, beyond the promises."""

from copy import deepcopy

from turncontext.testing import steps as s
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.mentions import Mention
from turncontext.testing.sent import SentRequest
from turncontext.testing.source import step_source


def unmet(
    step: s.Expectation, request: SentRequest, mentions: list[Mention], sent: list[Mention]
) -> BrokenPromise | None:
    """`mentions` is all that the harness says in the request, and `sent` the new part of it."""
    match step:
        case s.ExpectSent():
            sections = [mention.section for mention in sent]
            if sorted(sections) != sorted(step.sections):
                odd = min(set(sections) ^ set(step.sections), default=None)
                at = next((mention.at for mention in sent if mention.section == odd), None)
                return _failure(
                    step, f"the request added {', '.join(sections) or 'nothing'}", odd, at
                )
        case s.ExpectCopies():
            places = [mention.at for mention in mentions if mention.section == step.section]
            if len(places) != step.count:
                return _failure(step, f"found {len(places)}, at the items {places}", step.section)
        case s.ExpectText():
            texts = (text for at in range(len(request.messages)) for text in request.all_texts(at))
            found = sum(text.count(step.text) for text in texts)
            if found != step.count:
                return _failure(step, f"found {found}")
        case s.Expect():
            result = step.check(deepcopy(request.items))
            if result is not None and not result:
                return _failure(step, f"it returned {result!r}")
    return None


def _failure(
    step: s.Step, found: str, section: str | None = None, index: int | None = None
) -> BrokenPromise:
    return BrokenPromise("expectation", f"{step_source(step)}: {found}", section, index)
