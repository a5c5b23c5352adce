"""Every kind of item, block and part that the installed clients define.

The tables say what each kind is. One that a client adds is in none of them, and fails a test.
"""

import pytest
from anthropic.types import ContentBlockParam
from anthropic.types.beta import BetaContentBlockParam, BetaToolResultBlockParam
from google.genai import types as gemini
from openai.types import chat
from openai.types.responses import ResponseInputItem, ResponseInputItemParam
from openai.types.responses.response_user_input_content_param import ResponseUserInputContentParam
from pydantic import TypeAdapter

from tests.formats import WRITERS
from tests.wire.sdk_types import by_type, element_types, fields, members, samples
from turncontext import Permissions, Session, TurnContext, estimate_tokens
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini, Responses

RESPONSES, CHAT, ANTHROPIC, GEMINI, CONVERSE = WRITERS
CONTEXT = TurnContext(permissions=Permissions())
HELLO = RESPONSES.user("Hello.")
DATA = "A" * 400_000

ITEMS = by_type(samples(ResponseInputItemParam))
ANSWERED_BY_THE_HARNESS = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "local_shell_call": "local_shell_call_output",
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "tool_search_call": "tool_search_output",
    "video_metadata_call": "video_metadata_call_output",
    "video_read_call": "video_read_call_output",
    "mcp_approval_request": "mcp_approval_response",
}
ANSWERED_BY_THE_SERVER = {"program": "program_output", "clock_call": "clock_call_output"}
WHOLE_IN_THEMSELVES = {
    *("message", "file_search_call", "web_search_call", "image_generation_call", "mcp_call"),
    *("code_interpreter_call", "mcp_list_tools", "additional_tools", "configuration_update"),
    *("reasoning_deadline", "current_time_reminder", "item_reference", "compaction"),
}


def item(kind, call_id="c", **more):
    """Ids are optional in some kinds, and have other names in two."""
    name = {
        "local_shell_call_output": "id",
        "mcp_approval_request": "id",
        "mcp_approval_response": "approval_request_id",
    }.get(kind, "call_id")
    return ITEMS[kind] | {name: call_id} | more


def requests(dialect, history):
    """What a bare list and a session each send for it."""
    session = Session(dialect=dialect)
    session.record(history)
    return [dialect.request(history), session.prompt()]


class TestResponses:
    def test_every_kind_of_item_is_in_a_table(self):
        pairs = ANSWERED_BY_THE_HARNESS | ANSWERED_BY_THE_SERVER
        tabled = {*pairs, *pairs.values(), *WHOLE_IN_THEMSELVES, "reasoning", "compaction_trigger"}
        assert set(ITEMS) == tabled

    @pytest.mark.parametrize(
        ("call", "result"), (ANSWERED_BY_THE_HARNESS | ANSWERED_BY_THE_SERVER).items()
    )
    def test_a_call_pairs_with_its_result_and_a_result_needs_it(self, call, result):
        paired = [HELLO, item(call), item(result)]
        assert requests(Responses(), paired) == [paired] * 2
        assert requests(Responses(), [HELLO, item(result)]) == [[HELLO]] * 2

    @pytest.mark.parametrize("call", ANSWERED_BY_THE_HARNESS)
    def test_an_open_call_gets_a_valid_aborted_form_that_answers_it(self, call):
        for request in requests(Responses(), [HELLO, item(call)]):
            (aborted,) = request[2:]
            parsed = TypeAdapter(ResponseInputItem).validate_python(aborted)
            assert parsed.type == aborted["type"] and not parsed.model_extra
            assert Responses().request(request) == request

    @pytest.mark.parametrize("call", ANSWERED_BY_THE_HARNESS)
    def test_a_reused_id_pairs_in_order(self, call):
        result = item(ANSWERED_BY_THE_HARNESS[call])
        aborted = Responses().request([item(call)])[-1]
        other = item(call) | {"note": "An exact copy would be dropped."}
        history = [HELLO, item(call), other, result, HELLO, item(call), result]
        request = Responses().request(history)
        # The second call may have got a new id, which its aborted result then has too.
        renamed = {key: request[2][key] for key in aborted.keys() & {"call_id"}}
        assert request == [*history[:2], other | renamed, result, aborted | renamed, *history[4:]]

    @pytest.mark.parametrize(
        ("call", "marks"),
        [
            *((call, {}) for call in ANSWERED_BY_THE_SERVER),
            ("shell_call", {"environment": {"type": "container_reference", "container_id": "k"}}),
            *(
                (members(fields(kind)["type"])[0].__args__[0], {name: value})
                for kind in members(ResponseInputItemParam)
                for name, value in (("async", True), ("execution", "server"))
                if name in fields(kind) and "output" not in str(fields(kind)["type"])
            ),
        ],
    )
    def test_an_async_or_hosted_call_stays_open_until_its_result(self, call, marks):
        result = item((ANSWERED_BY_THE_HARNESS | ANSWERED_BY_THE_SERVER)[call])
        history = [HELLO, item(call, **marks), RESPONSES.reply(), HELLO, RESPONSES.reply()]
        assert requests(Responses(), history) == [history] * 2
        assert requests(Responses(), [*history, HELLO, result]) == [[*history, HELLO, result]] * 2
        assert len(Responses().prepare(history[:2], CONTEXT)) == 3

    def test_a_programs_call_is_aborted_to_that_program(self):
        caller = {"type": "program", "caller_id": "p"}
        history = [HELLO, item("program", "p"), item("function_call", caller=caller)]
        for request in requests(Responses(), history):
            assert [aborted["caller"] for aborted in request[3:]] == [caller]

    @pytest.mark.parametrize("kind", sorted(WHOLE_IN_THEMSELVES))
    def test_other_items_pass_through(self, kind):
        history = [ITEMS[kind], HELLO]
        assert requests(Responses(), history) == [history] * 2

    def test_input_that_a_compaction_item_hides_stays_before_newer_input(self):
        newer = RESPONSES.user("Are you there?")
        _, request = requests(Responses(), [HELLO, ITEMS["compaction"], newer])
        assert request == [ITEMS["compaction"], HELLO, newer]

    def test_outputs_that_need_no_call_in_sight(self):
        notice = {"type": "function_call_output", "name": "ci", "output": "It is red."}
        history = [HELLO, notice, {"id": "fc_1"}, item("function_call_output")]
        assert requests(Responses(), history) == [history] * 2

    @pytest.mark.parametrize("placement", ["before", "after", "inline"])
    def test_the_trigger_of_a_compaction_stays_last_until_it_is_answered(self, placement):
        dialect, trigger = Responses(placement=placement), ITEMS["compaction_trigger"]
        prepared = dialect.prepare([HELLO, trigger], CONTEXT)
        session = Session(dialect=dialect)
        session.start_turn(TurnContext(), [HELLO, trigger])
        for request in (prepared, dialect.request(prepared), session.prompt(CONTEXT)):
            assert request[-1] == trigger and "read-only" in str(request)
        assert trigger not in dialect.request([*prepared, ITEMS["compaction"], HELLO])

    def test_every_kind_of_part_is_known(self):
        holders = [fields(kind) for kind in members(ResponseInputItemParam)]
        lists = [hints[key] for hints in holders for key in ("content", "output") if key in hints]
        records = [record for hint in lists for record in element_types(hint)]
        parts = by_type(samples(ResponseUserInputContentParam))
        parts |= by_type([one for record in records for one in samples(record)])
        data = {
            "input_image": "image_url",
            "input_file": "file_data",
            "input_audio": "audio_url",
            "input_video_reference": "file_id",
        }
        texts = {"input_text", "output_text", "refusal", "reasoning_text", None}
        assert set(parts) == {*data, *texts}
        for kind, field in data.items():
            part, session = parts[kind] | {field: DATA}, Session()
            session.start_turn(TurnContext(), [part])
            assert session.visible()[0].content == (part,)
            assert_flat_rate(session.prompt())
            assert_flat_rate([RESPONSES.result("c", [part])])

    def test_a_videos_frames_and_sound_are_attachments(self):
        frame = {"image_url": DATA, "timestamp_seconds": 0}
        media = {"frames": [frame] * 2, "audio": {"audio_url": DATA, "start_seconds": 0}}
        assert_flat_rate([item("video_read_call_output", output=media)], 3)


def assert_flat_rate(items, attachments=1):
    assert 0 < estimate_tokens(items) - 1800 * attachments < 150


class TestChatCompletions:
    def test_every_role_is_known(self):
        messages = {m["role"]: m for m in samples(chat.ChatCompletionMessageParam)}
        assert set(messages) == {"developer", "system", "user", "assistant", "tool", "function"}
        for role, message in messages.items():
            kept = [] if role in ("tool", "function", "assistant") else [message]  # it has no text
            assert requests(ChatCompletions(), [message]) == [kept] * 2

    @pytest.mark.parametrize(
        "made",
        [
            *({"tool_calls": [c]} for c in samples(chat.ChatCompletionMessageToolCallUnionParam)),
            {"function_call": {"name": "x", "arguments": "{}"}},
        ],
    )
    def test_each_call_has_an_aborted_form_that_answers_it(self, made):
        for request in requests(ChatCompletions(), [HELLO, {"role": "assistant", **made}]):
            (aborted,) = request[2:]
            assert TypeAdapter(chat.ChatCompletionMessageParam).validate_python(aborted) == aborted
            assert "x" in aborted.values() and ChatCompletions().request(request) == request

    def test_every_kind_of_part_is_known(self):
        parts = by_type(samples(chat.ChatCompletionContentPartParam))
        data = {"image_url": "url", "input_audio": "data", "file": "file_data"}
        assert set(parts) == {"text", *data}
        for kind, field in data.items():
            session = Session(dialect=ChatCompletions())
            session.start_turn(TurnContext(), [parts[kind] | {kind: {field: DATA}}])
            assert_flat_rate(session.prompt())


BLOCKS = by_type([*samples(BetaContentBlockParam), *samples(ContentBlockParam)])
SERVER_RESULTS = sorted(kind for kind, block in BLOCKS.items() if "tool_use_id" in block)
SERVER_RESULTS.remove("tool_result")


class TestAnthropic:
    def test_every_kind_of_block_is_in_a_table(self):
        calls = {"tool_use", "tool_result", "server_tool_use", "mcp_tool_use", *SERVER_RESULTS}
        attachments = {"image", "document", "container_upload"}
        whole = {"text", "search_result", "compaction", "fallback", "mcp_tool_listing"}
        whole |= {"tool_addition", "tool_removal"}
        assert set(BLOCKS) == {*calls, *attachments, *whole, "thinking", "redacted_thinking"}
        in_results = element_types(fields(BetaToolResultBlockParam)["content"])
        assert set(by_type([one for kind in in_results for one in samples(kind)])) == {
            *("text", "image", "document", "search_result", "tool_reference", "browser_state")
        }

    def test_a_call_has_a_valid_aborted_form(self):
        call = BLOCKS["tool_use"] | {"toolset_name": "browser"}
        for request in requests(AnthropicMessages(), [HELLO, ANTHROPIC.reply([call])]):
            (aborted,) = request[2]["content"]
            assert TypeAdapter(BetaToolResultBlockParam).validate_python(aborted) == aborted
            assert (aborted["tool_use_id"], aborted["toolset_name"]) == ("x", "browser")

    @pytest.mark.parametrize("result", SERVER_RESULTS)
    def test_a_servers_call_pairs_and_takes_no_text_until_then(self, result):
        call = BLOCKS["mcp_tool_use" if result.startswith("mcp") else "server_tool_use"]
        paused = [HELLO, ANTHROPIC.reply([call])]
        done = [*paused, ANTHROPIC.reply([BLOCKS[result], BLOCKS["text"]])]
        dialect = AnthropicMessages()
        assert requests(dialect, paused) == [paused] * 2 == [dialect.prepare(paused, CONTEXT)] * 2
        assert requests(dialect, done) == [done] * 2
        assert len(dialect.prepare(done, CONTEXT)) == 4
        trimmed = [HELLO, ANTHROPIC.reply([BLOCKS["text"]])]
        assert requests(dialect, [HELLO, done[-1]]) == [trimmed] * 2

    def test_a_running_call_takes_more_results_later(self):
        def result(status):
            return ANTHROPIC.user([BLOCKS["tool_result"] | {"status": status}])

        history = [HELLO, ANTHROPIC.reply([BLOCKS["tool_use"]]), result("running")]
        history += [ANTHROPIC.reply(), HELLO, ANTHROPIC.reply(), result("completed")]
        history.append(ANTHROPIC.reply())
        assert requests(AnthropicMessages(), [*history, result("failed")]) == [history] * 2

    @pytest.mark.parametrize("kind", ["thinking", "redacted_thinking"])
    def test_thinking_needs_something_after_it(self, kind):
        said = [BLOCKS[kind], BLOCKS["text"]]
        history = [HELLO, ANTHROPIC.reply([*said, BLOCKS[kind]]), HELLO]
        assert requests(AnthropicMessages(), history) == [[HELLO, ANTHROPIC.reply(said), HELLO]] * 2

    @pytest.mark.parametrize("kind", ["image", "document"])
    def test_attachments(self, kind):
        block = BLOCKS[kind] | {"source": BLOCKS[kind]["source"] | {"data": DATA}}
        assert_flat_rate([ANTHROPIC.user([block])])
        assert_flat_rate([ANTHROPIC.result("c", [block])])

    def test_a_document_of_text_counts_as_text(self):
        document = {"type": "document", "source": {"type": "text", "data": DATA}}
        assert estimate_tokens([ANTHROPIC.user([document])]) > 100_000


class TestGemini:
    def test_every_field_of_a_part_is_in_a_table(self):
        read = {"text", "thought", "function_call", "function_response", "inline_data", "file_data"}
        by_the_server = {"executable_code", "code_execution_result", "tool_call", "tool_response"}
        about_another = {"thought_signature", "audio_transcription"}
        about_another |= {name for name in gemini.Part.model_fields if "media" in name}
        about_another |= {name for name in gemini.Part.model_fields if name.endswith("_metadata")}
        assert set(gemini.Part.model_fields) == read | by_the_server | about_another
        for name in by_the_server:
            history = [GEMINI.user("Hello."), {"role": "model", "parts": [{name: {"id": "s"}}]}]
            assert requests(Gemini(), history) == [history] * 2

    @pytest.mark.parametrize("call_id", [None, "c"])
    def test_a_call_has_a_valid_aborted_form(self, call_id):
        part = gemini.Part(function_call=gemini.FunctionCall(id=call_id, name="f"))
        for request in requests(Gemini(), [GEMINI.user("Hello."), gemini.ModelContent([part])]):
            (aborted,) = gemini.Content.model_validate(request[2]).parts
            assert (aborted.function_response.id, aborted.function_response.name) == (call_id, "f")

    def test_attachments(self):
        part = gemini.Part.from_bytes(data=b"\xff" * 400_000, mime_type="image/png")
        inside = {"name": "f", "response": {}, "parts": [GEMINI.image(b"\xff" * 400_000)]}
        linked = gemini.Part.from_uri(file_uri="gs://a/b.mp4", mime_type="video/mp4")
        for one in (part, linked, GEMINI.image(DATA), {"function_response": inside}):
            assert_flat_rate([{"role": "user", "parts": [one]}])


def test_a_tools_own_data_is_text_whatever_it_looks_like():
    call = {"type": "tool_use", "id": "c", "name": "f", "input": RESPONSES.image(DATA)}
    assert estimate_tokens([ANTHROPIC.reply([call])]) > 100_000
