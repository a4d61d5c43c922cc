"""Agents' loops: under the `openai-agents` and `anthropic` packages, and with requests in the shapes that
Claude Code and Codex send. The texts in those requests are ours."""

import asyncio
import copy
import itertools
import json
import re
import uuid
from typing import Literal

import agents
import anthropic
import openai
import pytest

from support.agent_apis import (
    BRIEF,
    check_message_events,
    check_response_events,
    constants,
    named_events,
    prompt_tokens,
)
from support.text import says

agents.set_tracing_disabled(True)

MODELS = pytest.mark.parametrize("model", ["tiny", "smol"])


@pytest.fixture
def server(model, request):
    return request.getfixturevalue(f"{model}_server")


def extras(model):
    """tiny-k31 is also steered to number a call 1, as a trained model would and as the next prompt does."""
    biases = BRIEF["logit_bias"] | {str(ord("1")): 30, str(ord('"')): 60}
    return {"seed": 1} | ({"logit_bias": biases} if model == "tiny" else {"temperature": 0})


@MODELS
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_a_tool_loop_under_openai_agents(server, model, api, streamed):
    asked = []
    settings = agents.ModelSettings(max_tokens=400, extra_body=extras(model))

    def note(argument):
        asked.append(argument)
        settings.tool_choice = "none"  # left to itself, a small model may call tools for ever

    @agents.function_tool
    def weather(city: Literal["Rome", "Oslo"]) -> str:
        """Tells the weather."""
        note(city)
        return "Rain."

    @agents.function_tool
    def time_in(zone: Literal["CET"]) -> str:
        """Tells the time."""
        note(zone)
        return "Noon."

    async def converse(client):
        agent = agents.Agent(
            "guide",
            model=api("any", client),
            tools=[weather, time_in],
            model_settings=settings,
            reset_tool_choice=False,
        )
        items, usage = [], []
        for tool in ("weather", "time_in", "weather"):
            settings.tool_choice = tool
            items.append(says("user", "How is Rome today? Answer in one word."))
            if streamed:
                run = agents.Runner.run_streamed(agent, items)
                assert [event async for event in run.stream_events()]
            else:
                run = await agents.Runner.run(agent, items)
            items = run.to_input_list()
            usage += [response.usage for response in run.raw_responses]
        return items, usage

    async def main():
        transport = openai.DefaultAsyncHttpxClient(trust_env=False)
        options = {"base_url": f"{server.url}/v1", "api_key": "none", "max_retries": 0}
        async with openai.AsyncOpenAI(http_client=transport, **options) as client:
            return await converse(client)

    items, usage = asyncio.run(main())
    results = [item["output"] for item in items if item.get("type") == "function_call_output"]
    assert results == ["Noon." if argument == "CET" else "Rain." for argument in asked]
    assert results[0] == results[-1] == "Rain."
    assert "Noon." in results
    assert len(usage) >= 6
    assert items[-1].get("type") != "function_call_output"
    assert usage[-1].input_tokens_details.cached_tokens > usage[0].input_tokens


@MODELS
@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop_under_the_anthropic_package(server, model, streamed):
    asked = []

    @anthropic.beta_tool
    def weather(city: Literal["Rome", "Oslo"]) -> str:
        """Tells the weather."""
        asked.append(city)
        return "Rain."

    runner = server.anthropic().beta.messages.tool_runner(
        model="any",
        max_tokens=400,
        messages=[says("user", "How is Rome today? Answer in one word.")],
        tools=[weather],
        tool_choice={"type": "tool", "name": "weather"},
        stream=streamed,
        extra_body=extras(model),
    )
    replies = []
    for reply in runner:
        replies.append(reply.get_final_message() if streamed else reply)
        if len(replies) == 3:
            runner.set_messages_params(lambda params: params | {"tool_choice": {"type": "none"}})
    assert [reply.stop_reason for reply in replies] == ["tool_use"] * 3 + ["end_turn"]
    assert asked == [reply.content[-1].input["city"] for reply in replies[:3]]
    assert replies[-1].usage.cache_read_input_tokens > replies[-1].usage.input_tokens


RULES = "Read before you write, and run the tests after each change. " * 40
SLACK = 64


def check_costs(turns):
    """Each of (prompt, cached, generated) may compute only what neither side had said before."""
    assert turns[0][1] == 0
    for (before, _, generated), (prompt, cached, _) in itertools.pairwise(turns):
        assert cached <= prompt
        assert cached >= before + generated - SLACK, turns


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def claude_code_request(messages, salt):
    marked = copy.deepcopy(messages)
    marked[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}  # it moves with each turn
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | constants(file_path="/src/main.c")
    return {
        "model": "claude-opus-5",
        "system": [
            text(f"x-anthropic-billing-header: cc_version=2.1.358.79a; cch={uuid.uuid4().hex[:5]};"),
            text("You are a coding agent.", cache_control={"type": "ephemeral"}),
            text(RULES, cache_control={"type": "ephemeral", "ttl": "1h"}),
        ],
        "messages": marked,
        "tools": [
            {"name": "Read", "description": "Reads a file.", "input_schema": schema},
            {"name": "Fetch", "description": "Fetches.", "input_schema": schema, "defer_loading": True},
        ],
        "metadata": {"user_id": json.dumps({"session_id": salt})},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
        "cache_salt": salt,
    }


def blocks_of(events):
    blocks = [event["content_block"] for event in events if event["type"] == "content_block_start"]
    for index in check_message_events(events):
        for delta in (e["delta"] for e in events if e.get("index") == index and "delta" in e):
            [key] = set(delta) - {"type"}
            blocks[index][key] = blocks[index].get(key, "") + delta[key]
        if "partial_json" in blocks[index]:
            blocks[index]["input"] = json.loads(blocks[index].pop("partial_json"))
    return blocks


@MODELS
def test_claude_codes_turns_cost_only_their_new_tokens(server, model):
    salt, turns, results = uuid.uuid4().hex, [], []
    messages = []
    for turn in range(6):
        messages.append(
            says("user", results or [text("<system-reminder>Today.</system-reminder>"), text("Hi")])
        )
        messages.append(says("system", [text(f"<total_tokens>{9000 - turn} tokens left</total_tokens>")]))
        body = claude_code_request(messages, salt) | extras(model)
        if turn % 3 < 2:  # naming a tool leaves Kimi's prompt as it is
            body["tool_choice"] = {"type": "tool", "name": "Read"}
        elif model == "smol":
            body["max_tokens"] = 30
        events = named_events(server, "/v1/messages?beta=true", body)
        usage = events[-2]["usage"]
        turns.append((prompt_tokens(events[-2]), usage["cache_read_input_tokens"], usage["output_tokens"]))
        messages.append(says("assistant", blocks := blocks_of(events)))
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": "int main;", "is_error": turn == 1}
            for block in blocks
            if block["type"] == "tool_use"
        ]
        assert results or turn % 3 == 2
    check_costs(turns)


def codex_says(role, words):
    return says(role, [{"type": "input_text", "text": words}], type="message", id=f"msg_{uuid.uuid4()}")


def codex_request(items, salt, tools_in_input):
    def function(name):
        return {"type": "function", "name": name, "strict": True, "parameters": constants(cmd="make test")}

    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    tools = [
        function("exec_command"),
        {"type": "custom", "name": "apply_patch", "description": "Edits files.", "format": grammar},
        {"type": "namespace", "name": "mcp__notes", "description": "Notes.", "tools": [function("add")]},
        {
            "type": "tool_search",
            "execution": "client",
            "description": "Finds.",
            "parameters": constants(q="x"),
        },
        {"type": "web_search", "external_web_access": False},
    ]
    first = [{"type": "additional_tools", "role": "developer", "tools": tools}] if tools_in_input else []
    return {
        "model": "gpt-5.5",
        "input": [*first, codex_says("developer", RULES), *items],
        "tools": None if tools_in_input else tools,
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "medium", "summary": "auto", "context": "all_turns"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low"},
        "prompt_cache_key": salt,
        "client_metadata": {"turn_id": str(uuid.uuid4())},
        "cache_salt": salt,
    }


@pytest.mark.parametrize(("model", "tools_in_input"), [("tiny", False), ("tiny", True), ("smol", False)])
def test_codexs_turns_cost_only_their_new_tokens(server, model, tools_in_input):
    salt, turns = uuid.uuid4().hex, []
    items = [codex_says("user", "<environment_context/>"), codex_says("user", "Hi")]
    choices = [{"type": "function", "name": "exec_command"}, {"type": "function", "name": "add"}, "auto"]
    if model == "tiny":
        choices.append({"type": "custom", "name": "apply_patch"})
    for choice in choices * 2:
        body = codex_request(items, salt, tools_in_input) | extras(model) | {"tool_choice": choice}
        events = named_events(
            server, "/v1/responses", body | {"max_output_tokens": 400 if model == "tiny" else 60}
        )
        check_response_events(events)
        output, usage = (events[-1]["response"][key] for key in ("output", "usage"))
        cached = usage["input_tokens_details"]["cached_tokens"]
        turns.append((usage["input_tokens"], cached, usage["output_tokens"]))
        calls = [item for item in output if "call_id" in item]
        assert calls or choice == "auto"
        items += output
        items += [{"type": c["type"] + "_output", "call_id": c["call_id"], "output": "Done."} for c in calls]
        if not calls:
            items += [codex_says("developer", "The sandbox has changed."), codex_says("user", "Go on.")]
    check_costs(turns)


def mutations(value):
    """Yields copies in which one value, at any depth, has become something else."""
    yield from (None, 3, "\0?", [], [3], {})
    if isinstance(value, dict):
        for key, member in value.items():
            if key not in ("parameters", "input_schema"):
                yield from (value | {key: changed} for changed in mutations(member))
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from ([*value[:i], changed, *value[i + 1 :]] for changed in mutations(item))


def rich_messages_body():
    source = {"type": "content", "content": [text("a")]}
    document = {"type": "document", "title": "T", "source": source, "citations": {"enabled": False}}
    found = [{"type": "tool_reference", "tool_name": "Fetch"}, document]
    new_tool = {"name": "New", "input_schema": {}, "input_examples": [{}], "strict": False}
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "Read"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": new_tool}},
    ]
    reply = [
        {"type": "thinking", "thinking": "", "signature": "Y2Fpcm4xYQ=="},
        {"type": "tool_use", "id": "a", "name": "Read", "input": {}},
    ]
    messages = [
        says("assistant", reply),
        says("user", [{"type": "tool_result", "tool_use_id": "a", "content": found, "is_error": True}]),
        says("system", changes, clear_at="never"),
    ]
    return claude_code_request(messages, "s") | {
        "system": [text("x-anthropic-billing-header: a\nb")],
        "tool_choice": {"type": "tool", "name": "New", "disable_parallel_tool_use": True},
        "output_format": {"type": "json_schema", "schema": {}},
    }


def rich_responses_body():
    def exchange(kind, call, output):
        return [{"type": kind, "call_id": "a"} | call, {"call_id": "a"} | output]

    found = {"type": "tool_search_output", "tools": [{"type": "local_shell"}]}
    items = [
        {"type": "reasoning", "summary": [text("a")], "encrypted_content": "x"},
        {"type": "configuration_update", "text": {"format": {"type": "json_object"}}},
        *exchange(
            "function_call",
            {"name": "add", "namespace": "n", "arguments": "{}"},
            {"type": "function_call_output", "output": [text("a")]},
        ),
        *exchange(
            "custom_tool_call", {"name": "p", "input": "a"}, {"type": "custom_tool_call_output", "output": ""}
        ),
        *exchange("tool_search_call", {"arguments": {}}, found),
        *exchange("local_shell_call", {"action": {"env": {}}}, {"type": "shell_call_output", "output": []}),
        *exchange("apply_patch_call", {"operation": {}}, {"type": "apply_patch_call_output", "output": "a"}),
    ]
    body = codex_request([], "s", tools_in_input=False)
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "add"}]}
    return body | {"input": items, "tool_choice": choice}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens", rich_messages_body()),
        ("/v1/responses/input_tokens", rich_responses_body()),
    ],
    ids=["messages", "responses"],
)
def test_a_wrong_value_anywhere_is_taken_or_refused_in_the_clients_words(tiny_server, path, body):
    tiny_server.post(path, body)
    for changed in mutations(body):
        reply = tiny_server.request("POST", path, json.dumps(changed), status=None)
        if reply.status != 200:
            message = reply.value["error"]["message"]
            assert reply.status == 400, message
            field = message.split()[0]
            assert re.split(r"[.\[]", field)[0] in (*body, "the"), message
            assert not re.search(r"\.function|tool_calls\[|allowed_tools|json_schema", field), message
