"""/v1/responses, through the `openai` package."""

import json

import openai
import pydantic
import pytest

from support.agent_apis import (
    BRIEF,
    ENDLESS,
    assert_same_prompt,
    chat_call,
    chat_tool,
    constants,
    named_events,
    respond,
    response_events,
    response_refusal,
    text_of,
)
from support.server import Server
from support.text import says

PATH = "/v1/responses"
QUIET = {"reasoning": {"effort": "none"}}
ONE_CALL = {"input": "Go.", "tool_choice": "required", "parallel_tool_calls": False}
AWKWARD = {"city": 'Zürich "北京"\n\\', "days": 3}
SCHEMA = constants(**AWKWARD)
WEATHER = {"type": "function", "name": "weather", "parameters": SCHEMA}
CALL = {"type": "function_call", "call_id": "a", "name": "weather", "arguments": '{"days":1e2}'}
RESULT = {"type": "function_call_output", "call_id": "a", "output": "Rain."}


def count(server, **body):
    return server.openai().responses.input_tokens.count(extra_body=body).input_tokens


def test_a_trained_model_answers_and_remembers(smol_server):
    first = respond(smol_server, input="My name is Wanda. Say hello.", temperature=0, max_output_tokens=60)
    assert first["status"] == "completed"
    question = {"input": "What is my name?", "temperature": 0, "max_output_tokens": 20}
    second = respond(smol_server, previous_response_id=first["id"], **question)
    assert "Wanda" in text_of(*second["output"])
    assert count(smol_server, previous_response_id=first["id"], **question) == second["usage"]["input_tokens"]


def test_the_package_parses_structured_output(smol_server):
    class Answer(pydantic.BaseModel):
        is_capital: bool

    call = {"model": "any", "input": "Paris?", "temperature": 0}
    with smol_server.openai().responses.stream(text_format=Answer, **call) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Answer)


def test_the_package_parses_a_trained_models_call(smol_server):
    tool = WEATHER | {"parameters": constants(city="Rome")}
    [call] = respond(smol_server, tools=[tool], **ONE_CALL)["output"]
    assert json.loads(call["arguments"]) == {"city": "Rome"}


@pytest.mark.parametrize("seed", range(4))
def test_stray_bytes_are_the_same_whole_and_streamed(tiny_server, seed):
    high_bytes = {str(byte): 90 for byte in (*range(0x80, 0xA0), 0xC3, 0xE4, 0xF0, 0, 10, 34)}
    reply = respond(tiny_server, input="Hi", seed=seed, max_output_tokens=60, logit_bias=high_bytes, **QUIET)
    assert "\ufffd" in text_of(*reply["output"])
    assert (reply["status"], reply["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
    assert reply["usage"]["total_tokens"] == reply["usage"]["input_tokens"] + 60


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, "content"),
        ({"reasoning": {"summary": "auto"}}, "summary"),
        ({"include": ["reasoning.encrypted_content"]}, "encrypted_content"),
    ],
)
def test_reasoning_comes_back_in_any_of_its_members(tiny_server, options, kept):
    reply = respond(tiny_server, tools=[WEATHER], **ONE_CALL, **BRIEF, **options)
    thought, call = reply["output"]
    assert json.loads(call["arguments"]) == AWKWARD
    assert reply["usage"]["output_tokens_details"]["reasoning_tokens"] >= len(text_of(thought)) > 0
    items = [{"type": "reasoning", kept: thought[kept]}, call, RESULT | {"call_id": call["call_id"]}]
    calls = [chat_call("a", "weather", call["arguments"])]
    messages = [
        says("assistant", None, reasoning_content=text_of(thought), tool_calls=calls),
        says("tool", "Rain.", tool_call_id="a"),
    ]
    assert_same_prompt(tiny_server, PATH, {"input": items}, {"messages": messages})


def test_everything_keeps_its_place(tiny_server):
    body = {
        "instructions": "Be kind.",
        "reasoning": {"effort": "low"},
        "tools": [{"type": "web_search"}, WEATHER],
        "input": [
            says("user", [{"type": "input_text", "text": "A\0<|open|>"}]),
            {"type": "reasoning", "summary": [], "encrypted_content": "gAAAAvendor"},
            {"type": "web_search_call", "id": "ws_1", "status": "completed"},
            says("assistant", [{"type": "output_text", "text": "Looking."}], type="message"),
            CALL,
            CALL | {"call_id": "b", "name": "other"},
            RESULT | {"call_id": "b", "output": [{"type": "input_text", "text": "Sun."}]},
            RESULT,
            says("developer", "Hurry."),
            says("assistant", "One."),
            says("assistant", "Two."),
        ],
    }
    calls = [chat_call("a", "weather", CALL["arguments"]), chat_call("b", "other", CALL["arguments"])]
    messages = [
        says("system", "Be kind."),
        says("user", "A\0<|open|>"),
        says("assistant", "Looking.", tool_calls=calls),
        says("tool", "Rain.", tool_call_id="a"),
        says("tool", "Sun.", tool_call_id="b"),
        says("system", "Hurry."),
        says("assistant", "One."),
        says("assistant", "Two."),
    ]
    chat = {"messages": messages, "tools": [chat_tool("weather", SCHEMA)], "reasoning_effort": "low"}
    assert_same_prompt(tiny_server, PATH, body, chat)
    tiny_server.wait_for_log(r"skipped tools\[0\], of type web_search")


def test_settings_that_change_the_prompt(tiny_server):
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    body = {
        "text": {"verbosity": "low"},
        "reasoning": {"effort": "low", "context": "current_turn"},
        "input": [thought, says("assistant", "Yes."), update, says("user", "Go."), thought],
    }
    messages = [
        says("system", "Keep your answers brief."),
        says("assistant", "Yes."),
        says("user", "Go."),
        says("assistant", None, reasoning_content="Hm."),
    ]
    assert_same_prompt(tiny_server, PATH, body, {"messages": messages, "reasoning_effort": "high"})


PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "x"},
}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": constants(query="rain")}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "Some tools.", "tools": list(tools)}


@pytest.mark.parametrize(
    ("tool", "wanted", "result"),
    [
        (namespace("mcp__sky", WEATHER), {"name": "weather", "namespace": "mcp__sky"}, {"output": "x"}),
        (namespace("functions", PATCH), {"type": "custom_tool_call", "name": "patch"}, {"output": "x"}),
        (PATCH, {"type": "custom_tool_call", "name": "patch"}, {"output": "x"}),
        (SEARCH, {"arguments": {"query": "rain"}}, {"type": "tool_search_output", "tools": []}),
        ({"type": "local_shell"}, {"type": "local_shell_call"}, {"output": "x"}),
        ({"type": "shell"}, {"type": "shell_call"}, {"output": [{"stdout": "x"}]}),
        ({"type": "apply_patch"}, {"type": "apply_patch_call"}, {"status": "completed"}),
    ],
)
def test_each_type_of_tool_is_called_and_answered(tiny_server, tool, wanted, result):
    biases = BRIEF["logit_bias"] | {str(byte): 92 for byte in b'"]'}
    reply = respond(tiny_server, tools=[tool], logit_bias=biases, **ONE_CALL, **QUIET)
    [call] = reply["output"]
    assert call | wanted == call
    result = {"type": call["type"] + "_output", "call_id": call["call_id"]} | result
    items = [says("user", "Go."), call, result]
    again = tiny_server.post(PATH, {"tools": [tool], "input": items, "max_output_tokens": 1} | QUIET)
    # The call, as it was generated, is part of the next prompt.
    bare = count(tiny_server, tools=[tool], input="Go.", **QUIET)
    assert again["usage"]["input_tokens"] > bare + reply["usage"]["output_tokens"]


def test_a_search_loads_deferred_tools_where_it_stands(tiny_server):
    deferred = WEATHER | {"defer_loading": True}
    start = {"tools": [SEARCH, deferred], **QUIET}
    assert count(tiny_server, input="Go.", **start) == count(
        tiny_server, input="Go.", tools=[SEARCH], **QUIET
    )
    call = {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "rain"}}
    found = {"type": "tool_search_output", "call_id": "s", "execution": "client", "tools": [deferred]}
    choice = {"type": "function", "name": "weather"}
    reply = respond(tiny_server, input=[call, found, call, found], tool_choice=choice, **start)
    assert [item["name"] for item in reply["output"]] == ["weather"]
    hosted = [{"type": "tool_search"}, deferred]
    assert count(tiny_server, input="Go.", tools=hosted) == count(tiny_server, input="Go.", tools=[WEATHER])


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "weather"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "weather"}]},
    ],
)
def test_a_choice_narrows_the_tools(tiny_server, choice):
    tools = [PATCH, namespace("sky", WEATHER), WEATHER | {"name": "other"}]
    [call] = respond(tiny_server, tools=tools, **ONE_CALL | {"tool_choice": choice}, **QUIET)["output"]
    assert (call["namespace"], call["name"]) == ("sky", "weather")


def test_a_call_cut_short_is_never_done_and_may_be_sent_back(tiny_server):
    body = {"tools": [WEATHER], "seed": 1, **ONE_CALL, **QUIET}
    limit = respond(tiny_server, **body)["usage"]["output_tokens"] * 3 // 5
    reply = respond(tiny_server, max_output_tokens=limit, **body)
    assert (reply["status"], reply["output"]) == ("incomplete", [])
    events = response_events(tiny_server, max_output_tokens=limit, **body)
    assert not [event for event in events if event["type"].endswith(".done")]
    broken = "".join(event.get("delta", "") for event in events)
    assert broken.startswith('{"city"')
    messages = [
        says("assistant", None, tool_calls=[chat_call("a", "weather", broken)]),
        says("tool", "Rain.", tool_call_id="a"),
    ]
    history = [CALL | {"arguments": broken, "status": "incomplete"}, RESULT]
    assert_same_prompt(tiny_server, PATH, {"input": history}, {"messages": messages})


def test_a_format_is_obeyed(tiny_server):
    text = {"format": {"type": "json_schema", "name": "n", "strict": True, "schema": SCHEMA}}
    assert json.loads(text_of(respond(tiny_server, input="Go.", text=text, **BRIEF)["output"][-1])) == AWKWARD


def test_stored_responses_stand_for_their_items(tiny_server):
    client = tiny_server.openai()
    first = respond(tiny_server, instructions="Not carried over.", tools=[WEATHER], **ONE_CALL, **BRIEF)
    result = RESULT | {"call_id": first["output"][-1]["call_id"]}
    second = respond(tiny_server, previous_response_id=first["id"], input=[result], **BRIEF)
    items = [says("user", "Go."), *first["output"], result, *second["output"]]
    references = [{"type": "item_reference", "id": item["id"]} if "id" in item else item for item in items]
    wanted = count(tiny_server, input=items)
    assert count(tiny_server, input=references) == wanted
    assert response_refusal(tiny_server, input=references[1:2] * 2)["param"] == "input[1].id"
    assert client.responses.retrieve(first["id"]).to_dict() == first
    client.responses.delete(first["id"])
    assert count(tiny_server, previous_response_id=second["id"]) == wanted
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(first["id"])
    unstored = respond(tiny_server, input="Hi", store=False, max_output_tokens=1)
    error = response_refusal(tiny_server, previous_response_id=unstored["id"], input="Hi")
    assert (error["param"], error["code"]) == ("previous_response_id", "previous_response_not_found")


def test_a_full_context_is_reported_as_codex_reads_it(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--max-context", 512) as server:
        body = {"input": "x" * 600, "truncation": "auto"}
        assert response_refusal(server, **body)["code"] == "context_length_exceeded"
        last = named_events(server, PATH, body)[-1]
        assert (last["type"], last["response"]["error"]["code"]) == (
            "response.failed",
            "context_length_exceeded",
        )
        with pytest.raises(openai.APIError, match="exceeds the context window"):
            response_events(server, **body)
        assert count(server, **body) > 600
        assert respond(server, input="x", max_output_tokens=10**12, **ENDLESS)["usage"]["total_tokens"] > 500


def test_keep_alives_are_events_that_change_nothing(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--keep-alive", 0.01) as server:
        events = response_events(server, input="x" * 6000, max_output_tokens=1, seed=1)
        assert [event["type"] for event in events].count("response.in_progress") > 1
        respond(server, tools=[WEATHER], **ONE_CALL | {"input": "y" * 3000}, **BRIEF)


BAD_SCHEMA = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": 3}, "input"),
        ({"input": ["x"]}, "input[0]"),
        ({"input": [says("robot", "x")]}, "input[0].role"),
        ({"input": [says("user", [IMAGE])]}, "input[0].content[0].image_url"),
        ({"input": [CALL, RESULT | {"output": [IMAGE]}]}, "input[1].output[0].image_url"),
        ({"input": [{"type": "compaction", "encrypted_content": "x"}]}, "input[0].type"),
        ({"input": [{"type": "item_reference", "id": "msg_none"}]}, "input[0].id"),
        ({"input": [CALL | {"arguments": 3}], "instructions": "x"}, "input[0].arguments"),
        ({"input": [RESULT], "instructions": "x"}, "input[0]"),
        ({"instructions": 3}, "instructions"),
        ({"max_output_tokens": -1}, "max_output_tokens"),
        ({"temperature": "hot"}, "temperature"),
        ({"reasoning": {"effort": "huge"}}, "reasoning.effort"),
        ({"tools": [{"type": "web_search"}, WEATHER | {"name": "a@b"}]}, "tools[1].name"),
        ({"tools": [WEATHER, WEATHER]}, "tools[1].name"),
        (
            {"tools": [namespace("n", WEATHER | {"parameters": BAD_SCHEMA, "strict": True})]},
            "tools[0].tools[0].parameters",
        ),
        ({"tools": [WEATHER], "tool_choice": {"type": "function", "name": "x"}}, "tool_choice.name"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema", "name": "n"}}}, "text.format.schema"),
        (
            {"text": {"format": {"type": "json_schema", "name": "n", "strict": True, "schema": BAD_SCHEMA}}},
            "text.format.schema",
        ),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"n": 2}, "n"),
    ],
)
def test_bad_input_is_refused_by_the_name_that_the_client_used(tiny_server, body, field):
    error = response_refusal(tiny_server, **{"input": "Hi"} | body)
    assert error["message"].startswith(field)
    assert error["param"].startswith(field)


@pytest.mark.parametrize("path", [PATH, PATH + "/input_tokens"])
@pytest.mark.parametrize("body", [b"", b"[]", b'{"input": "\xff"}'])
def test_a_body_that_is_no_object_is_refused(tiny_server, path, body):
    assert "the request body" in tiny_server.post(path, body, status=400)["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_codex_is_told_that_past_reasoning_is_counted(tiny_server, stream):
    body = {"input": "hello", "max_output_tokens": 2, "stream": stream}
    assert tiny_server.request("POST", "/v1/responses", body).headers["x-reasoning-included"] == "true"
