"""Small requests that stand for much memory, and large ones: each is served or refused within the budget."""

import json

import pytest

from support.server import Server
from support.traffic import CHAT, SHORT, TEXT, error_of, long_prompt, wait_until_idle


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
