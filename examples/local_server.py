"""A chat with an open-weight model on llama.cpp, Ollama, vLLM or any Chat Completions server.

    python examples/local_server.py http://localhost:8080/v1 any          # llama-server --jinja
    python examples/local_server.py http://localhost:11434/v1 smollm2     # Ollama
    python examples/local_server.py http://localhost:8000/v1 MODEL_NAME   # vLLM

If the server wants a key, put it in SERVER_API_KEY.
"""

import argparse
import os

from openai import OpenAI

from turncontext import Section, TurnContext
from turncontext.integrations import ChatCompletions

parser = argparse.ArgumentParser()
parser.add_argument("url")
parser.add_argument("model")
arguments = parser.parse_args()

client = OpenAI(base_url=arguments.url, api_key=os.environ.get("SERVER_API_KEY", "none"))
# Many chat templates drop or refuse a late developer message. Inline updates add no message.
dialect = ChatCompletions(placement="inline")
messages = [{"role": "system", "content": "You are an assistant. Answer in a few words."}]

for room in ["Oak", "Elm"]:
    context = TurnContext(extra={"room": Section(f"The meeting is in room {room}.")})
    messages.append({"role": "user", "content": "Which room is the meeting in?"})
    messages = dialect.prepare(messages, context)  # keep this
    response = client.chat.completions.create(
        model=arguments.model, messages=dialect.request(messages), temperature=0, max_tokens=200
    )
    messages.append(response.choices[0].message)
    print(f"With room {room}: {response.choices[0].message.content}")
