"""Writes, at random, what streams, crashes, stores and other servers leave in a history.

Each text that has to reach the model holds a word of its own, such as "said7.".
"""

import copy
import itertools

from tests.integrations.wire_rules import MADE_WITH

_MARK = {"cache_control": {"type": "ephemeral"}}
_ODD_IDS = ["reused", "reused", "", None, "look:1", "x" * 70]
_ODD_ARGUMENTS = ['{"text": "Buy fl', "", "[]"]


class Damage:
    """What can happen in any format. Methods named `input_…` and `reply_…` are drawn from.

    Attributes:
        said: The words that every later request must hold.
        open: The ids of the latest reply's calls.
        lost: How many calls have got no result.
        is_paused: Whether a server's own call is open.
    """

    def __init__(self, writer, random):
        self.w = writer
        self.random = random
        self.said = []
        self.open = []
        self.lost = 0
        self.is_paused = False
        self._numbers = itertools.count()
        self._earlier_ids = set()

    def draw(self, kind):
        names = [name for name in dir(self) if name.startswith(f"{kind}_")]
        return getattr(self, self.random.choice(names))()

    def chance(self, share):
        return self.random.random() < share

    def say(self):
        self.said.append(f"said{next(self._numbers)}.")
        return self.said[-1]

    def name(self, prefix):
        return f"{prefix}_{next(self._numbers)}"

    def make_ids(self):
        """Return the ids of a reply's calls. They differ, unless they are missing."""
        for _ in range(self.random.randint(1, 3)):
            call_id = self.random.choice(_ODD_IDS)
            if self.chance(0.5) or (call_id and call_id in self.open):
                call_id = self.name("call")
            self.open.append(call_id)
        return list(self.open)

    def think(self):
        return self.w.thought()

    def make_calls(self):
        return self.w.calls(*self.make_ids())

    def make_result(self, call_id):
        return self.w.result(call_id, self.say())

    def answer(self):
        """Return the results of some or all of the open calls, in any order."""
        # A session takes a repeated reply with no result for one that was recorded twice.
        is_repeated = self._earlier_ids.issuperset(self.open)
        self._earlier_ids.update(self.open)
        ids = [call_id for call_id in self.open if is_repeated or self.chance(0.8)]
        lost = len(self.open) - len(ids)
        self.lost += lost
        self.open = []
        self.random.shuffle(ids)
        results = [self.make_result(call_id) for call_id in ids]
        if results and not lost and self.chance(0.1):
            results.append(self.w.result("gone"))
        return results

    def input_text(self):
        return [self.w.user(self.say())]

    def input_two_texts(self):
        return [self.w.user(self.say()), self.w.user(self.say())]

    def input_blank(self):
        return [self.w.user(self.random.choice(["", " \n"]))]

    def input_blank_and_text(self):
        return self.random.sample([*self.input_blank(), *self.input_text()], 2)

    def reply_text(self):
        return [self.w.reply(self.say())]

    def reply_in_pieces(self):
        return [self.w.reply(self.say()), self.w.reply(self.say())]

    def reply_empty(self):
        return [self.w.reply(self.random.choice(["", "\n\n"]))]

    def reply_only_a_thought(self):
        return [self.think()]

    def reply_after_a_thought(self):
        return [self.think(), *self.reply_text()]

    def reply_calls(self):
        return self.make_calls()

    def reply_calls_after_pieces(self):
        return [self.think(), *self.reply_text(), *self.make_calls()]

    def reply_calls_and_an_empty_piece(self):
        return [*self.make_calls(), self.w.reply("")]

    def reply_calls_in_pieces(self):
        return [piece for call_id in self.make_ids() for piece in self.w.calls(call_id)]

    def reply_stored_twice(self):
        self.open = [self.name("call")]
        return self.w.calls(*self.open) * 2

    def reply_with_a_call_twice(self):
        self.open = [self.name("call"), self.name("call")]
        return self.w.calls(*self.open, self.open[0])


class ResponsesDamage(Damage):
    def think(self):
        return self.w.thought() | {"id": self.name("rs")}

    def make_calls(self):
        calls = super().make_calls()
        for call in calls:
            if self.chance(0.2):
                call["arguments"] = self.random.choice(_ODD_ARGUMENTS)
        return calls

    def make_result(self, call_id):
        kind = self.random.choice(["function_call_output"] * 4 + ["custom_tool_call_output"])
        return super().make_result(call_id) | {"type": kind}

    def input_with_an_instruction(self):
        return [{"role": "developer", "content": self.say()}, *self.input_text()]

    def reply_custom_calls(self):
        call = {"type": "custom_tool_call", "name": "f", "input": "ls"}
        return [call | {"call_id": call_id} for call_id in self.make_ids()]

    def reply_with_server_ids(self):
        reasoning = self.think()
        made_with = MADE_WITH + reasoning["id"]
        calls = [call | {"id": self.name("fc") + made_with} for call in self.make_calls()]
        return [reasoning, *calls]

    def reply_ending_in_a_search(self):
        return [self.think(), {"type": "web_search_call", "action": {"query": self.say()}}]


class ChatDamage(Damage):
    def make_calls(self):
        (reply,) = super().make_calls()
        for call in reply["tool_calls"]:
            if self.chance(0.2):
                call["function"] = {"name": "f", "arguments": self.random.choice(_ODD_ARGUMENTS)}
        return [reply]

    def input_with_an_instruction(self):
        return [{"role": "system", "content": self.say()}, *self.input_text()]

    def input_without_parts(self):
        return [self.w.user([])]

    def input_marked(self):
        return [self.w.user([{"type": "text", "text": self.say()} | _MARK for _ in range(3)])]

    def reply_with_an_empty_list_of_calls(self):
        return [self.w.reply(self.say()) | {"tool_calls": []}]

    def reply_without_content(self):
        return [self.w.reply(None) | self.random.choice([{}, {"tool_calls": []}])]

    def reply_with_one_object_twice(self):
        self.open = [self.name("call")]
        (reply,) = self.w.calls(*self.open)
        return [reply | {"tool_calls": reply["tool_calls"] * 2}]


class AnthropicDamage(Damage):
    def text(self, text=None):
        return {"type": "text", "text": self.say() if text is None else text}

    def thinking(self):
        return {"type": "thinking", "thinking": "Hm.", "signature": self.name("signature")}

    def search(self):
        call = {"type": "server_tool_use", "id": self.name("srv"), "name": "search", "input": {}}
        return call, {"type": "web_search_tool_result", "tool_use_id": call["id"], "content": []}

    def make_calls(self):
        (reply,) = super().make_calls()
        for call in reply["content"]:
            if self.chance(0.2):
                call["input"] = self.random.choice([*_ODD_ARGUMENTS, None])
        return [reply]

    def make_result(self, call_id):
        output = [self.text()]
        if self.chance(0.3):
            reference = {"type": "tool_reference", "tool_name": self.said[-1]}
            output = [reference]
            if self.chance(0.5):
                output.append(self.text())
        if self.chance(0.2):
            output.append(self.text(""))
        return self.w.result(call_id, output)

    def answer(self):
        results = super().answer()
        blocks = [block | _MARK for result in results for block in result["content"]]
        if not blocks or self.chance(0.5):
            return results
        if self.chance(0.5):
            blocks.insert(self.random.randint(0, len(blocks)), self.text(""))
        return [self.w.user(blocks)]

    def input_without_blocks(self):
        return [self.w.user([])]

    def input_marked(self):
        return [self.w.user([self.text() | _MARK, self.text("") | _MARK, self.text() | _MARK])]

    def input_with_a_system_turn(self):
        return self.random.sample(
            [{"role": "system", "content": self.say()}, *self.input_text()], 2
        )

    def reply_of_any_blocks(self):
        blocks = []
        for _ in range(self.random.randint(0, 4)):
            blocks += self.random.choice([[], [self.thinking()]])
            call, found = self.search()
            blocks += self.random.choice([[self.text("")], [call], [call, found], [self.text(" ")]])
            self.is_paused = self.is_paused or blocks[-1] is call
            if self.chance(0.3):
                blocks.append(self.text())
        if self.chance(0.5):
            blocks += [self.thinking(), *self.make_calls()[0]["content"]]
        return [self.w.reply(blocks)]

    def reply_that_pauses_and_goes_on(self):
        call, found = self.search()
        self.said.append(call["id"] + '"')
        return [self.w.reply([self.thinking(), call]), self.w.reply([found])]

    def reply_with_a_fallback(self):
        (declined,) = self.w.calls(self.name("declined"))[0]["content"]
        before = [self.thinking(), self.text(), declined, self.search()[0]]
        return [self.w.reply([*before, {"type": "fallback"}, self.thinking(), self.text()])]

    def reply_with_one_object_twice(self):
        self.open = [self.name("call")]
        return [self.w.reply(self.w.calls(*self.open)[0]["content"] * 2)]


class GeminiDamage(Damage):
    def draw(self, kind):
        """Sign the first call of each reply, as the newer models do."""
        messages = copy.deepcopy(super().draw(kind))
        parts = [part for message in messages for part in message.get("parts", ())]
        calls = [part for part in parts if "function_call" in part]
        for part in calls:
            is_twin = part["function_call"] == calls[0]["function_call"] and self.open[0]
            if part is calls[0] or is_twin:
                part["thought_signature"] = "c2ln"
        return messages

    def make_ids(self):
        """Gemini's calls usually have none."""
        if self.chance(0.5):
            return super().make_ids()
        self.open = [None] * self.random.randint(1, 3)
        return list(self.open)

    def answer(self):
        results = super().answer()
        parts = [part for result in results for part in result["parts"]]
        if not parts or self.chance(0.5):
            return results
        if self.chance(0.3):
            parts.insert(self.random.randint(0, len(parts)), {"text": ""})
        return [{"role": "user", "parts": parts}]

    def input_without_parts(self):
        return [{"role": "user", "parts": []}]

    def reply_without_parts(self):
        return [{"role": "model"} | self.random.choice([{}, {"parts": []}, {"parts": [{}]}])]

    def reply_ending_in_the_output_of_code(self):
        thought = self.random.choice([{}, {"thought": True}])
        code = {"executable_code": {"language": "PYTHON", "code": self.say()}}
        output = {"code_execution_result": {"outcome": "OUTCOME_OK", "output": self.say()}}
        return [{"role": "model", "parts": [code | thought, output | thought]}]

    def reply_with_streamed_arguments(self):
        self.open = [None]
        argument = {"json_path": "$.text", "string_value": self.say()}
        pieces = [
            {"name": "f", "will_continue": True},
            {"partial_args": [argument], "will_continue": True},
            {},
        ]
        return [{"role": "model", "parts": [{"function_call": piece}]} for piece in pieces]


class ConverseDamage(Damage):
    def turn(self, role, *blocks):
        return {"role": role, "content": list(blocks)}

    def mark(self):
        return {"cachePoint": {"type": "default"}}

    def thinking(self):
        signed = {"text": "Hm.", "signature": self.name("signature")}
        return {"reasoningContent": {"reasoningText": signed}}

    def make_calls(self):
        (reply,) = super().make_calls()
        for block in reply["content"]:
            if self.chance(0.2):
                block["toolUse"]["input"] = self.random.choice([*_ODD_ARGUMENTS, None, []])
        return [reply]

    def make_result(self, call_id):
        result = super().make_result(call_id)
        output = result["content"][0]["toolResult"]["content"]
        if self.chance(0.3):
            found = {"searchResult": {"source": "s", "title": "t", "content": [output.pop()]}}
            output.append(found)
        if self.chance(0.3):
            output.append({"text": self.say()})
        if self.chance(0.2):
            output.append({"text": ""})
        return result

    def answer(self):
        results = super().answer()
        blocks = [block for result in results for block in result["content"]]
        if not blocks or self.chance(0.5):
            return results
        if self.chance(0.5):
            blocks.insert(self.random.randint(0, len(blocks)), {"text": ""})
        return [self.turn("user", *blocks, self.mark())]

    def input_without_blocks(self):
        return [self.turn("user")]

    def input_marked(self):
        return [self.turn("user", {"text": self.say()}, self.mark(), {"text": ""}, self.mark())]

    def input_with_a_system_turn(self):
        system = self.turn("system", {"text": self.say()})
        return self.random.sample([system, *self.input_text()], 2)

    def reply_of_any_blocks(self):
        blocks = []
        for _ in range(self.random.randint(0, 4)):
            blocks += self.random.choice([[], [self.thinking()]])
            blocks.append({"text": self.say() if self.chance(0.4) else " "})
        if self.chance(0.5):
            blocks += [self.thinking(), *self.make_calls()[0]["content"]]
        return [self.turn("assistant", *blocks)]

    def reply_with_a_tool_of_the_servers(self):
        call_id = self.name("srv")
        (call,) = self.w.calls(call_id)[0]["content"]
        call["toolUse"]["type"] = "server_tool_use"
        return [self.turn("assistant", call, *self.w.result(call_id, self.say())["content"])]


DAMAGES = {
    "responses": ResponsesDamage,
    "chat": ChatDamage,
    "anthropic": AnthropicDamage,
    "gemini": GeminiDamage,
    "converse": ConverseDamage,
}
