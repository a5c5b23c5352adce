"""What the Agents SDK's sessions need, so that they store the updates and go on compacting."""

import functools
from collections.abc import Callable, Sequence
from typing import Any


class SavingSession:
    """A session that saves the updates along with the SDK's next write.

    A write of their own would make `OpenAIResponsesCompactionSession` skip its compaction.
    """

    def __init__(self, session: Any, to_save: Callable[[list[Any]], list[Any]]) -> None:
        @functools.wraps(session.add_items)  # the SDK reads the signature
        async def add_items(items: list[Any], **options: Any) -> None:
            await session.add_items(to_save(items), **options)

        self._session = session
        self.add_items = add_items

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # the SDK treats some kinds of session differently
        return type(self._session)


def vouch_for(items: Sequence[Any], session: Any, run_context: Any, response: Any) -> None:
    """Tell the SDK that the request which got `response` stood for `items`.

    It compacts only stored items that it finds in the last request, unchanged and in order. An
    update that was moved or put inline is not found, and the SDK has no public way to say so.
    """
    evidence = getattr(run_context, "_session_compaction_model_exchange", None)
    if evidence is None:
        return
    from agents import ModelSettings
    from agents.run_internal import session_persistence as sdk

    digests = sdk.prepare_compaction_model_input(session, run_context, list(items), ModelSettings())
    sdk.record_compaction_model_response(session, run_context, digests, response, evidence[1])
