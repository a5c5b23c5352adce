"""Provider dialects. The framework adapters are the modules `langchain`, `openai_agents` and
`pydantic_ai`, each of which needs its extra.
"""

from turncontext.integrations.anthropic import AnthropicMessages
from turncontext.integrations.dialect import Dialect
from turncontext.integrations.gemini import Gemini
from turncontext.integrations.openai import ChatCompletions, Responses

__all__ = ["AnthropicMessages", "ChatCompletions", "Dialect", "Gemini", "Responses"]
