"""Random schemas through the server. Whatever a model would like to write, a reply that finishes is valid."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.schemas import json_format, random_schema, read_strictly, tool, validate

MESSAGES = [{"role": "user", "content": "Fill in the form."}]


def ask(server, **fields):
    body = {"messages": MESSAGES, "temperature": 1, "reasoning_effort": "none", "max_tokens": 1000, **fields}
    return server.post("/v1/chat/completions", body)["choices"][0]


def content_finishes(server, seed):
    schema, _ = random_schema(seed)
    choice = ask(server, seed=seed, **json_format(schema))
    if choice["finish_reason"] == "length":
        return False
    assert choice["finish_reason"] == "stop"
    text = choice["message"]["content"]
    assert not set(text) & set("\n\t")
    validate(read_strictly(text), schema)
    return True


def call_finishes(server, seed, depth=3, **fields):
    schemas = {name: random_schema(2 * seed + i, depth)[0] for i, name in enumerate(["find", "find_all"])}
    tools = [tool(name, schema, strict=True) for name, schema in schemas.items()]
    choice = ask(server, seed=seed, tools=tools, tool_choice="required", **fields)
    calls = choice["message"].get("tool_calls") or []
    for call in calls:
        validate(read_strictly(call["function"]["arguments"]), schemas[call["function"]["name"]])
    assert choice["finish_reason"] == "length" or (choice["finish_reason"] == "tool_calls" and calls)
    return choice["finish_reason"] == "tool_calls"


def count_finished(finishes, n):
    with ThreadPoolExecutor(8) as pool:
        n_finished = sum(pool.map(finishes, range(n)))
    print(f"{n_finished} of {n} finished")
    return n_finished


def test_noise_finishes_nine_in_ten_of_500_schemas(tiny_server):
    assert count_finished(lambda seed: content_finishes(tiny_server, seed), 500) >= 450


def test_noise_finishes_nine_in_ten_strict_calls(tiny_server):
    assert count_finished(lambda seed: call_finishes(tiny_server, seed), 100) >= 90


def test_noise_that_thinks_first_still_calls(tiny_server):
    assert count_finished(lambda seed: call_finishes(tiny_server, seed, reasoning_effort="low"), 30) >= 27


def test_a_trained_model_finishes_strict_calls(smol_server):
    def finishes(seed):
        return call_finishes(smol_server, seed, depth=1, max_tokens=200, parallel_tool_calls=False)

    assert count_finished(finishes, 12) >= 9


@pytest.mark.parametrize("seed", range(3))
def test_reasoning_is_free_and_the_answer_is_not(tiny_server, seed):
    choice = ask(tiny_server, seed=seed, reasoning_effort="low", **json_format({"const": {"a": [1]}}))
    assert choice["message"]["reasoning_content"]
    assert read_strictly(choice["message"]["content"]) == {"a": [1]}


def test_a_long_string_stays_possible_for_noise(tiny_server):
    letter = tiny_server.post("/tokenize", {"prompt": "a"})["tokens"][-1]
    choice = ask(
        tiny_server, seed=1, max_tokens=300, logit_bias={letter: 30}, **json_format({"type": "string"})
    )
    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", '"' + "a" * 299)


def test_an_unusable_schema_is_a_400_that_names_the_place(tiny_server):
    schema = {"properties": {"tags": {"type": "array", "contains": {"const": 1}}}}
    error = tiny_server.post(
        "/v1/chat/completions", {"messages": MESSAGES, **json_format(schema)}, status=400
    )
    assert error["error"]["message"].startswith(
        "response_format.json_schema.schema.properties.tags.contains "
    )
