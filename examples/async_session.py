"""A session under asyncio: one summary times out and changes nothing, and the next one lands."""

import asyncio
import tempfile
from pathlib import Path

from turncontext import AsyncSession, CollaborationMode, TurnContext

CONTEXT = TurnContext(collaboration_mode=CollaborationMode("plan"))


async def summarise(request):
    """Stands in for a call to a model."""
    await asyncio.sleep(0.2)
    return f"We planned a fix in {len(request)} items."


async def main(log):
    async with AsyncSession.open(log) as session:
        await session.start_turn(CONTEXT, "Plan the fix.")
        await session.record({"type": "message", "role": "assistant", "content": "Here is a plan."})
        before = await session.prompt()

        try:
            async with asyncio.timeout(0.01):
                await session.compact(summarise)
        except TimeoutError:
            print("Unchanged after the timeout:", await session.prompt() == before)

        await session.compact(summarise)

    async with AsyncSession.open(log) as session:
        await session.start_turn(CONTEXT, "Go on.")
        for item in await session.prompt():
            print(f"{item['role']}: {item['content'][0]['text']}")


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(Path(folder, "thread.jsonl")))
