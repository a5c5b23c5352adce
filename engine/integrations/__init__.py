"""Provider dialects. The framework adapters are the modules `langchain`, `openai_agents` and
`pydantic_ai`, each of which needs its extra.
"""

from turncontext.dialects import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Dialect,
    Gemini,
    Responses,
)

__all__ = [
    "AnthropicMessages",
    "BedrockConverse",
    "ChatCompletions",
    "Dialect",
    "Gemini",
    "Responses",
]
