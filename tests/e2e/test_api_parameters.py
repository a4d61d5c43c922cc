"""Every parameter of Chat Completions and Completions is honoured, harmless, or refused by name."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types import completion_create_params as text_params
from openai.types.chat import completion_create_params as chat_params

from support.openai_replies import NO_THINKING, comparable, favour, function, refusal, whole
from support.text import says

COMMON = {"seed": 3, "max_tokens": 12, "logit_bias": favour(b"abcdefgh", 30), "return_token_ids": True}
CHAT = COMMON | {"messages": [says("user", "Hi")], **NO_THINKING}
TEXT = COMMON | {"prompt": "Hi"}

# Each of these values must change the reply.
HONOURED = {
    "frequency_penalty": 2,
    "presence_penalty": 2,
    "repetition_penalty": 50,
    "logit_bias": favour("z"),
    "max_tokens": 2,
    "max_completion_tokens": 2,
    "min_p": 1,
    "n": 2,
    "seed": 4,
    "stop": list("abcdefgh"),
    "stop_token_ids": list(b"abcdefgh"),
    "temperature": 50,
    "top_k": 1,
    "top_p": 0.01,
}
HONOURED_IN_CHAT = {
    "logprobs": True,
    "reasoning_effort": "low",
    "response_format": {"type": "json_object"},
    "tool_choice": "none",
    "tools": [function("f")],
}
HONOURED_IN_TEXT = {"echo": True, "logprobs": 0}
TESTED_ELSEWHERE = {"messages", "prompt", "stream", "top_logprobs", "parallel_tool_calls"}

HARMLESS = {
    "model": "gpt-4o",
    "user": "someone",
    "metadata": {"a": "b"},
    "store": True,
    "service_tier": "flex",
    "safety_identifier": "x",
    "prompt_cache_key": "x",
    "prompt_cache_retention": "24h",
    "prompt_cache_options": {"mode": "implicit"},
    "prediction": {"type": "content", "content": "x"},
    "stream_options": {"include_obfuscation": False},
    "cache_prompt": False,
    "priority": 3,
    "a_parameter_of_next_year": 1,
}

# A value that is refused, and one that passes.
REFUSED = {
    "best_of": (3, 1),
    "min_tokens": (5, 0),
    "use_beam_search": (True, False),
    "length_penalty": (2, 1.0),
    "bad_words": (["a"], []),
    "allowed_token_ids": ([1], None),
    "guided_json": ({}, None),
    "guided_regex": ("a+", None),
    "guided_choice": (["a"], None),
    "structured_outputs": ({"regex": "a+"}, {}),
    "include_stop_str_in_output": (True, False),
    "skip_special_tokens": (False, True),
    "truncate_prompt_tokens": (1, None),
    "prompt_logprobs": (0, None),
    "grammar": ('root ::= "a"', ""),
    "json_schema": ({}, None),
    "n_predict": (3, -1),
    "repeat_penalty": (1.1, 1.0),
    "mirostat": (2, 0),
    "typical_p": (0.5, 1),
    "dry_multiplier": (0.8, 0.0),
}
REFUSED_IN_CHAT = {
    "audio": ({"voice": "alloy", "format": "wav"}, None),
    "modalities": (["text", "audio"], ["text"]),
    "moderation": ({"model": "omni-moderation-latest"}, None),
    "functions": ([{"name": "f"}], []),
    "function_call": ({"name": "f"}, "none"),
    "verbosity": ("low", "medium"),
    "web_search_options": ({}, None),
    "echo": (True, False),
    "add_generation_prompt": (False, True),
    "continue_final_message": (True, False),
    "chat_template": ("{{ messages }}", None),
}
REFUSED_IN_TEXT = {"suffix": ("end", ""), "response_format": ({"type": "json_object"}, {"type": "text"})}

ROUTES = pytest.mark.parametrize(
    ("base", "params", "honoured", "refused"),
    [
        (CHAT, chat_params, HONOURED | HONOURED_IN_CHAT, REFUSED | REFUSED_IN_CHAT),
        (TEXT, text_params, HONOURED | HONOURED_IN_TEXT, REFUSED | REFUSED_IN_TEXT),
    ],
    ids=["chat", "text"],
)


@ROUTES
def test_no_parameter_is_dropped(tiny_server, base, params, honoured, refused):
    known = set(params.CompletionCreateParamsStreaming.__annotations__)
    assert {"stream", "seed"} <= known <= {*honoured, *refused, *HARMLESS, *TESTED_ELSEWHERE}

    def reply(fields):
        return comparable(whole(tiny_server, **base | fields))

    plain = reply({})
    assert [key for key, value in honoured.items() if reply({key: value}) == plain] == []
    assert reply(HARMLESS | {key: neutral for key, (_, neutral) in refused.items()}) == plain
    assert reply(dict.fromkeys(known - set(base))) == plain
    for key, (value, _) in refused.items():
        error = refusal(tiny_server, **base | {key: value})
        assert (error["param"], error["code"]) == (key, "unsupported_parameter")
        assert error["message"].startswith(f"{key} is not supported")


@pytest.mark.parametrize("base", [CHAT, TEXT], ids=["chat", "text"])
def test_sane_sampling_passes_and_a_tiny_temperature_is_greedy(tiny_server, base):
    def ids(**fields):
        return whole(tiny_server, **base | fields)["choices"][0]["token_ids"]

    assert len(ids(temperature=2.0, top_p=0.8, presence_penalty=0.5, frequency_penalty=-0.5, top_k=-1)) == 12
    greedy = ids(temperature=0)
    assert [ids(temperature=tiny) for tiny in (1e-7, 1e-40, 1e-300)] == [greedy] * 3
    assert ids(top_p=0) == ids(top_p=1e-30) == greedy != ids()


@pytest.mark.parametrize("base", [CHAT, TEXT], ids=["chat", "text"])
@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("temperature", [-0.1, 1e300, 10**30]),
        ("top_p", [-0.1, 1.1]),
        ("presence_penalty", [3]),
        ("repetition_penalty", [0]),
        ("n", [0, -1, 1.5, 10**6]),
        ("max_tokens", [-1, 0.5]),
        ("seed", [0.5]),
        (
            "logit_bias",
            [{"512": 1}, {"-1": 1}, {"a": 1}, {"": 1}, {"1": "1"}, {"1": 1e300}, {str(2**32 + 1): 1}],
        ),
        ("stop_token_ids", [[512], [-1]]),
    ],
)
def test_bad_numbers(tiny_server, base, key, values):
    for value in values:
        assert refusal(tiny_server, **base | {key: value})["param"].startswith(key), value


def user(*parts):
    return CHAT | {"messages": [says("user", list(parts))]}


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        (CHAT | {"messages": None}, "messages", "is missing"),
        (CHAT | {"messages": []}, "messages", "is empty"),
        (CHAT | {"top_logprobs": 3}, "top_logprobs", "logprobs"),
        (CHAT | {"top_logprobs": 21, "logprobs": True}, "top_logprobs", "0 to 20"),
        (CHAT | {"tools": [{"type": "mcp"}, function("a b")]}, "tools[1].function.name", "must be"),
        (CHAT | {"tools": [function("f") | {"type": "funtion"}]}, "tools[0].type", "funtion"),
        (CHAT | {"tools": [{"type": "custom", "custom": {}}]}, "tools[0].custom.name", "is missing"),
        (
            CHAT | {"messages": [says("assistant", "", function_call={})]},
            "messages[0].function_call",
            "tool_calls",
        ),
        (
            user({"type": "image_url", "image_url": {"url": "data:,"}}),
            "messages[0].content[0].image_url.url",
            "empty",
        ),
        (
            user({"type": "input_audio", "input_audio": {}}),
            "messages[0].content[0].input_audio",
            "not supported",
        ),
        (user({"type": "file", "file": {}}), "messages[0].content[0].file.file_data", "is missing"),
        (TEXT | {"prompt": None}, "prompt", "is missing"),
        (TEXT | {"prompt": ""}, "prompt", "empty"),
        (TEXT | {"prompt": []}, "prompt", "empty"),
        (TEXT | {"prompt": ["a", []]}, "prompt[1]", "empty"),
        (TEXT | {"prompt": [1, 512]}, "prompt[1]", "0 to 511"),
        (TEXT | {"prompt": [[1], [1, 2, -3]]}, "prompt[1][2]", "0 to 511"),
        (TEXT | {"prompt": ["a"] * 17, "n": 128}, "prompt", "too many"),
        (TEXT | {"logprobs": 21}, "logprobs", "0 to 20"),
    ],
)
def test_errors_name_their_field(tiny_server, body, param, words):
    error = refusal(tiny_server, **body)
    assert (error["param"], words in error["message"]) == (param, True), error


def calling(call):
    return says("assistant", "", reasoning_content="", tool_calls=[{"id": "1"} | call])


OPTIONS = HONOURED | {
    "model": "any",
    "stream": False,
    "stream_options": {"include_usage": True},
    "ignore_eos": False,
    "cache_salt": "salt",
    "return_token_ids": True,
    "best_of": 2,
}
FULL_BODIES = {
    "/v1/chat/completions": OPTIONS
    | {
        "messages": [
            says("user", [{"type": "text", "text": "Hi"}], name="me"),
            calling({"type": "function", "function": {"name": "f", "arguments": "{}"}}),
            says("tool", "done", tool_call_id="1"),
            calling({"type": "custom", "custom": {"name": "g", "input": "x"}}),
        ],
        "tools": [
            {
                "type": "function",
                "function": {"name": "f", "description": "", "strict": True, "parameters": {}},
            },
            {"type": "custom", "custom": {"name": "g", "description": "", "format": {"type": "text"}}},
        ],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "parallel_tool_calls": True,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "n", "schema": {}, "strict": True},
        },
        "reasoning_effort": "low",
        "thinking": {"type": "enabled"},
        "chat_template_kwargs": {"thinking": True},
        "logprobs": True,
        "top_logprobs": 1,
    },
    "/v1/completions": OPTIONS | {"prompt": [[1, 2], "a"], "echo": True, "logprobs": 1},
    "/tokenize": {"prompt": "a", "add_special_tokens": True, "return_token_strs": True},
    "/detokenize": {"tokens": [1, 2]},
}


def places(value, path=()):
    """The path to everything inside a JSON value, and what is there."""
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    )
    for key, member in members:
        yield (*path, key), member
        yield from places(member, (*path, key))


def replaced(body, path, value):
    inner = body = copy.deepcopy(body)
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return body


@pytest.mark.parametrize("route", FULL_BODIES)
def test_a_wrong_type_anywhere_is_named(tiny_server, route):
    body = FULL_BODIES[route]
    tiny_server.post(route, body)
    unnamed = []
    for path, value in places(body):
        field = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]
        for wrong in (7.5 if isinstance(value, bool) else True, [[[None]]]):
            try:
                error = tiny_server.post(route, replaced(body, path, wrong), status=400)["error"]
            except AssertionError:
                error = {"param": "accepted"}
            named = error["param"] or "nothing"
            if not (named.startswith(field) or (len(path) > 1 and named == path[0])):
                unnamed.append((field, wrong, named))
    assert not unnamed, "\n".join(map(str, unnamed))


@pytest.mark.parametrize("key", ["reasoning_effort", "thinking", "chat_template_kwargs", "response_format"])
def test_a_wrong_type_is_named_even_if_the_model_has_no_use_for_the_field(smol_server, key):
    assert refusal(smol_server, **CHAT | {key: 3})["param"] == key


MALFORMED = [
    b"",
    b"[]",
    b'{"prompt": "a"',
    b'{"prompt": "a"} x',
    b'{"prompt": "\xff"}',
    b'{"prompt": "a", "temperature": NaN}',
    b'{"prompt": ' + b"[" * 100_000,
]


def test_malformed_bodies_leave_other_requests_untouched(tiny_server):
    body = TEXT | {"max_tokens": 400, "logprobs": 2}
    alone = comparable(whole(tiny_server, **body))
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(whole, tiny_server, **body)
        for route in FULL_BODIES:
            for text in MALFORMED:
                error = tiny_server.post(route, text, status=400)["error"]
                assert (error["type"], error["param"]) == ("invalid_request_error", None)
                assert error["message"].startswith("the request body"), error
        assert comparable(beside.result()) == alone


def test_a_message_cut_inside_a_character_is_still_text(tiny_server):
    for padding in ("", "a", "aa"):
        body = json.dumps(CHAT | {"reasoning_effort": None, "tool_choice": padding + "€" * 500}).encode()
        assert tiny_server.post("/v1/chat/completions", body, status=400)["error"]["param"] == "tool_choice"
