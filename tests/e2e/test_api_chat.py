"""/v1/chat/completions. `both` and `only` also check that the stream equals the whole reply."""

import json
import math

import jsonschema
import pydantic
import pytest

from support.openai_replies import CLOSE, NO_THINKING, both, chunks, favour, fold, function, only, whole
from support.server import Server
from support.text import says

HI = [says("user", "Hi")]
CAPITAL = [says("user", "What is the capital of France?")]
FIXED = function("note", {"text": {"const": 'é "€"\\'}, "sizes": {"const": [1, 2]}})
CALL_FIXED = {"tools": [FIXED], "tool_choice": "required", "parallel_tool_calls": False}
HURRY = favour([CLOSE])  # closes whatever is open, as soon as that is allowed


def test_smollm2_answers(smol_server):
    reply = both(smol_server, messages=CAPITAL, temperature=0, max_tokens=40)
    [choice] = reply["choices"]
    assert "Paris" in choice["message"]["content"]
    assert (choice["finish_reason"], choice["logprobs"]) == ("stop", None)
    assert set(choice["message"]) == {"role", "content"}
    assert reply["usage"]["prompt_tokens"] == smol_server.post("/tokenize", {"messages": CAPITAL})["count"]

    stopped = only(smol_server, messages=CAPITAL, temperature=0, stop=["nce i", "never"])
    assert stopped["message"]["content"] == choice["message"]["content"].partition("nce i")[0]
    assert stopped["finish_reason"] == "stop"


def test_logprobs_cover_the_text_and_equal_those_of_the_same_ids(smol_server):
    options = {"temperature": 0, "max_tokens": 40, "return_token_ids": True}
    reply = both(smol_server, messages=CAPITAL, logprobs=True, top_logprobs=20, **options)
    [choice] = reply["choices"]
    entries = choice["logprobs"]["content"]
    assert [entry["id"] for entry in entries] == choice["token_ids"]
    assert len(entries) == reply["usage"]["completion_tokens"]
    assert "".join(entry["token"] for entry in entries) == choice["message"]["content"]
    for entry in entries:
        assert bytes(entry["bytes"]).decode() == entry["token"]
        scores = [other["logprob"] for other in entry["top_logprobs"]]
        assert (len(scores), scores[0], scores) == (20, entry["logprob"], sorted(scores, reverse=True))
        assert 0.5 < sum(map(math.exp, scores)) <= 1 + 1e-6
    [plain] = whole(smol_server, prompt=reply["prompt_token_ids"], logprobs=0, **options)["choices"]
    assert plain["logprobs"]["token_logprobs"] == [entry["logprob"] for entry in entries]


def test_bytes_rebuild_characters_that_span_tokens(tiny_server):
    options = {"logit_bias": favour("é€"), "temperature": 5, "max_tokens": 80, "logprobs": True}
    choice = only(tiny_server, messages=HI, **options, **NO_THINKING)
    joined = b"".join(bytes(entry["bytes"]) for entry in choice["logprobs"]["content"])
    assert joined.decode(errors="replace") == choice["message"]["content"]
    assert "é" in choice["message"]["content"]


def test_reasoning_has_its_own_field_and_count(tiny_server):
    reply = both(tiny_server, messages=HI, logit_bias=favour("r"), max_completion_tokens=5)
    assert reply["choices"][0]["message"] == {
        "role": "assistant",
        "content": "",
        "reasoning_content": "rrrrr",
    }
    assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": 5}
    reply = both(tiny_server, messages=HI, logit_bias=favour("c"), max_tokens=5, **NO_THINKING)
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": "ccccc"}
    assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": 0}


@pytest.mark.parametrize("thinking", [{}, NO_THINKING])
def test_noise_streams_as_it_comes_whole_and_shows_no_marker(tiny_server, thinking):
    bias = favour(range(256), 3) | favour([259, 260, 261], 4)
    reply = both(tiny_server, messages=HI, n=6, max_tokens=80, logit_bias=bias, logprobs=True, **thinking)
    messages = [json.dumps(choice["message"]) for choice in reply["choices"]]
    assert len(set(messages)) > 1
    assert not any("<|" in message for message in messages)


def test_seeds_and_choices(tiny_server):
    def texts(**options):
        body = {"messages": HI, "max_tokens": 12, "temperature": 2, "logit_bias": favour("abcdefgh")}
        reply = whole(tiny_server, **body, **options, **NO_THINKING)
        assert reply["usage"]["completion_tokens"] == 12 * len(reply["choices"])
        return [choice["message"]["content"] for choice in reply["choices"]]

    three = texts(seed=-7, n=3)
    assert len(set(three)) == 3
    assert texts(seed=-7, n=3) == three
    assert texts(seed=-7) == three[:1] != texts(seed=8)
    assert texts() != texts()


@pytest.mark.parametrize("body", [{"messages": HI}, {"prompt": "Hi"}])
def test_every_stream_has_usage_but_only_those_that_ask_have_empty_choices(tiny_server, body):
    body = body | {"max_tokens": 3, "n": 2, "logit_bias": favour("a")}
    *others, last = chunks(tiny_server, **body)
    assert all(len(chunk["choices"]) == 1 and "usage" not in chunk for chunk in others)
    assert (last["choices"][0]["finish_reason"], last["usage"]["completion_tokens"]) == ("length", 6)
    assert last["usage"]["total_tokens"] == last["usage"]["prompt_tokens"] + 6

    *others, last = chunks(tiny_server, **body, stream_options={"include_usage": True})
    assert all(len(chunk["choices"]) == 1 and chunk["usage"] is None for chunk in others)
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 6)

    running = chunks(tiny_server, **body, stream_options={"continuous_usage_stats": True})
    counts = [chunk["usage"]["completion_tokens"] for chunk in running]
    assert (counts, set(counts) - {0}) == (sorted(counts), {1, 2, 3, 4, 5, 6})
    path = "/v1/completions" if "prompt" in body else "/v1/chat/completions"
    assert tiny_server.events(path, body | {"stream": True})[-1] == (None, "[DONE]")


def test_cached_tokens_are_those_that_were_not_computed(cairn, tiny_k31):
    body = {"messages": [says("user", "long " * 80)], "max_tokens": 1, "n": 2}
    with Server(cairn, tiny_k31) as server:
        assert whole(server, **body)["usage"]["prompt_tokens_details"] == {"cached_tokens": 0}
        before = server.metrics()["cairn_cached_tokens_total"]
        usage = fold(chunks(server, **body | {"n": 1}))["usage"]
        saved = server.metrics()["cairn_cached_tokens_total"] - before
    assert usage["prompt_tokens_details"]["cached_tokens"] == min(saved, usage["prompt_tokens"]) > 400


@pytest.mark.parametrize("name", ["tiny_server", "smol_server"])
def test_a_tool_call_and_its_result(request, name):
    server = request.getfixturevalue(name)
    bias = HURRY if name == "tiny_server" else favour([44])  # SmolLM2's "<"
    choice = only(server, messages=HI, max_tokens=300, logit_bias=bias, **CALL_FIXED)
    [call] = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], call["function"]["name"]) == ("tool_calls", "note")
    assert json.loads(call["function"]["arguments"]) == {"text": 'é "€"\\', "sizes": [1, 2]}
    history = [*HI, choice["message"], says("tool", "noted", tool_call_id=call["id"])]
    ids = whole(server, messages=history, tools=[FIXED], max_tokens=1, return_token_ids=True)[
        "prompt_token_ids"
    ]
    assert "noted" in server.post("/detokenize", {"tokens": ids})["prompt"]


def test_a_call_cut_at_any_point_is_length_and_can_be_sent_back(tiny_server):
    body = {"messages": HI, "logit_bias": HURRY, "seed": 1, **CALL_FIXED, **NO_THINKING}
    n_tokens = whole(tiny_server, max_tokens=300, **body)["usage"]["completion_tokens"]
    broken = {}
    for limit in range(1, n_tokens, 5):
        [choice] = whole(tiny_server, max_tokens=limit, **body)["choices"]
        [streamed] = fold(chunks(tiny_server, max_tokens=limit, **body))["choices"]
        assert choice["finish_reason"] == streamed["finish_reason"] == "length"
        for call in choice["message"].get("tool_calls", []):
            jsonschema.validate(json.loads(call["function"]["arguments"]), FIXED["function"]["parameters"])
        if "tool_calls" in streamed["message"] and "tool_calls" not in choice["message"]:
            broken[streamed["message"]["tool_calls"][0]["function"]["arguments"]] = streamed["message"]
    assert len(broken) > 2
    for arguments, message in broken.items():
        history = [*HI, message, says("tool", "cut", tool_call_id=message["tool_calls"][0]["id"])]
        ids = whole(tiny_server, messages=history, max_tokens=0, return_token_ids=True)["prompt_token_ids"]
        shown = f'<|open|>json type="object"<|sep|>{arguments}<|close|>' if arguments else "<|close|>call"
        assert shown in tiny_server.post("/detokenize", {"tokens": ids})["prompt"]


def test_long_arguments_arrive_whole(tiny_server):
    text = "0123456789" * 150
    tools = {"tools": [function("write", {"text": {"const": text}})]}
    choice = only(tiny_server, messages=HI, logit_bias=HURRY, max_tokens=2000, **CALL_FIXED | tools)
    assert json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]) == {"text": text}


def test_the_packages_own_parsers(smol_server):
    class Verdict(pydantic.BaseModel):
        is_capital: bool

    chat = smol_server.openai().chat.completions
    options = {"model": "any", "messages": CAPITAL, "temperature": 0, "max_tokens": 200}
    parsed = chat.parse(response_format=Verdict, **options).choices[0].message.parsed
    assert isinstance(parsed, Verdict)
    with chat.stream(response_format=Verdict, **options) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    tools = {
        "tools": [function("look", {"city": {"enum": ["Paris"]}}, strict=True)],
        "logit_bias": favour([44]),
    }
    with chat.stream(**CALL_FIXED | tools, **options) as stream:
        [call] = stream.get_final_completion().choices[0].message.tool_calls
    assert call.function.parsed_arguments == {"city": "Paris"}


def test_custom_tools(tiny_server):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "q+"}}
    tools = [
        FIXED,
        {"type": "custom", "custom": {"name": "shell", "description": "Runs it", "format": grammar}},
    ]
    chosen = {"type": "custom", "custom": {"name": "shell"}}
    body = {"messages": HI, "tools": tools, "tool_choice": chosen, "temperature": 100, "n": 4}
    reply = both(
        tiny_server, logit_bias=favour([CLOSE, *b'q"']), top_k=3, max_tokens=300, **body, **NO_THINKING
    )
    message = max((choice["message"] for choice in reply["choices"]), key=lambda m: len(str(m)))
    [call] = message["tool_calls"]
    assert (call["type"], call["custom"]["name"]) == ("custom", "shell")
    assert call["custom"]["input"]
    assert set(call["custom"]["input"]) <= set('q"')

    history = [*HI, message, says("tool", "done", tool_call_id=call["id"])]
    ids = tiny_server.post("/tokenize", {"messages": history, "tools": tools})["tokens"]
    prompt = tiny_server.post("/detokenize", {"tokens": ids})["prompt"]
    assert f'key="input" type="string"<|sep|>{call["custom"]["input"]}<|close|>' in prompt
    assert "Runs it" in prompt
    assert "q+" in prompt


def test_allowed_tools(tiny_server):
    allowed = {
        "mode": "required",
        "tools": [{"type": "function", "function": {"name": name}} for name in "bd"],
    }
    body = {"tools": [function(name) for name in "abcd"], "parallel_tool_calls": False, "logit_bias": HURRY}
    body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": allowed}
    reply = both(tiny_server, messages=HI, n=12, temperature=5, max_tokens=200, **body, **NO_THINKING)
    assert {c["message"]["tool_calls"][0]["function"]["name"] for c in reply["choices"]} == {"b", "d"}


def test_hosted_tools_are_skipped_with_a_line_in_the_log(tiny_server):
    def prompt(*tools):
        return whole(tiny_server, messages=HI, tools=tools, max_tokens=0, return_token_ids=True)[
            "prompt_token_ids"
        ]

    assert prompt({"type": "sky_search"}, FIXED, {"type": "mcp", "server_label": "x"}) == prompt(FIXED)
    [line] = [line for line in tiny_server.log().splitlines() if "sky_search" in line]
    assert "skipped 2" in line


def test_past_refusals_are_text(tiny_server):
    def prompt(message):
        return tiny_server.post("/tokenize", {"messages": [*HI, message, *HI]})["tokens"]

    plain = prompt(says("assistant", "No."))
    assert prompt(says("assistant", None, refusal="No.")) == plain
    assert prompt(says("assistant", [{"type": "refusal", "refusal": "No."}])) == plain
