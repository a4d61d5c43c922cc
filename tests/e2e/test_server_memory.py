"""Small requests that stand for much memory, and large ones: each is served or refused within the budget."""

import json

import pytest

from support.server import Server
from support.traffic import CHAT, HELLO, SHORT, TEXT, error_of, long_prompt, wait_until_idle


@pytest.fixture(scope="module")
def server(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--threads", 1, "--request-memory", "8M") as s:
        yield s
        wait_until_idle(s)


def test_whole_replies_that_fit_alone_cannot_outgrow_the_memory_together(server):
    body = SHORT | {"max_tokens": 800, "logprobs": 20}
    server.post(TEXT, body)
    connections = [server.send("POST", TEXT, body) for _ in range(4)]
    assert {connection.getresponse().status for connection in connections} == {200, 503}
    for connection in connections:
        connection.close()


def test_the_scores_of_a_streamed_prompt_are_counted(server):
    body = long_prompt(2000) | {"echo": True, "logprobs": 20, "stream": True}
    _, last = server.events(TEXT, body)[-1]
    assert "--request-memory" in error_of(json.loads(last))


def test_a_chat_too_large_for_the_template_is_the_clients_fault(cairn, smollm2):
    body = {"messages": [{"role": "user", "content": "word " * (14 << 20)}]}
    with Server(cairn, smollm2, "--request-memory", "1500M") as s:
        assert "template" in error_of(s.post(CHAT, body, 413))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("repeated", ["echo", "return_token_ids"])
def test_a_prompt_repeated_for_each_choice_is_counted_first(server, repeated, stream):
    body = {"prompt": ["\x01" * 500] * 16, "max_tokens": 0, repeated: True, "stream": stream}
    server.post(TEXT, body)
    assert "--request-memory" in error_of(server.post(TEXT, body | {"n": 128}, 413))


def test_stops_are_not_copied_for_thousands_of_prompts(server):
    body = {"prompt": ["a"] * 2000, "max_tokens": 0, "stop": [f"{i:01000}" for i in range(64)]}
    assert server.post(TEXT, body, 400)["error"]["param"] == "stop"


@pytest.mark.parametrize("option", ["with_pieces", "return_token_strs"])
def test_spelling_out_tokens_is_counted(server, option):
    body = {"content": "a b " * 60_000}
    server.post("/tokenize", body)
    assert "--request-memory" in error_of(server.post("/tokenize", body | {option: True}, 413))


def test_the_text_of_long_tokens_is_counted(server):
    (long,) = server.post("/tokenize", {"content": "<|end_of_msg|>"})["tokens"]
    server.post("/detokenize", {"tokens": [65] * 45_000})
    assert "--request-memory" in error_of(server.post("/detokenize", {"tokens": [long] * 45_000}, 413))


def test_a_compiled_grammar_is_counted(server):
    def body(length):
        schema = {"type": "string", "pattern": f"^[a-z]{{1,{length}}}$", "minLength": length}
        return HELLO | {
            "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        }

    server.post(CHAT, body(100))
    assert "--request-memory" in error_of(server.post(CHAT, body(1500), 413))


def test_stored_history_is_counted_as_if_it_had_been_sent(server):
    item = {"role": "user", "content": "hello", "unread": [{}] * 2000}
    body = {"input": [item], "max_output_tokens": 1}
    body["previous_response_id"] = server.post("/v1/responses", body)["id"]
    assert "--request-memory" in error_of(server.post("/v1/responses", body, 413))
    server.post("/v1/responses", body | {"input": "hello"})
