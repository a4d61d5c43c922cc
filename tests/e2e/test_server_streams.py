"""Clients that wait, leave or lag, and requests that are large, beside others that must not notice."""

import itertools
import json
import socket
import struct

import openai
import pytest

from support.server import Server, read_events, wait_for
from support.traffic import (
    CHAT,
    ENDLESS,
    HELLO,
    MESSAGES,
    SHORT,
    TEXT,
    dial,
    error_of,
    has_reply,
    long_prompt,
    raw_post,
    reply_on,
    wait_for_metric,
    wait_until_idle,
)

COMPUTED, GENERATED = "cairn_computed_tokens_total", "cairn_generated_tokens_total"
LEFT = 'cairn_requests_total{route="/v1/completions",status="499"}'


@pytest.fixture(scope="module")
def servers(cairn, tiny_k31):
    flags = ["--threads", 1, "--keep-alive", 0.01]
    with (
        Server(cairn, tiny_k31, *flags, "--request-memory", "512M") as wide,
        Server(cairn, tiny_k31, *flags, "--max-sequences", 1, "--max-queue", 1, "--chunk", 8192) as narrow,
    ):
        yield wide, narrow


@pytest.fixture
def wide(servers):
    yield servers[0]
    wait_until_idle(servers[0])


@pytest.fixture
def narrow(servers):
    """Runs one sequence, in large steps, and lets one more wait."""
    yield servers[1]
    wait_until_idle(servers[1])


def occupy(server):
    client = dial(server, raw_post(TEXT, ENDLESS))
    wait_for_metric(server, "cairn_sequences_running", lambda n: n == 1)
    return client


def test_keep_alives_come_within_one_slow_step(narrow):
    steps_before = narrow.metrics()["cairn_steps_total"]
    events = narrow.events(TEXT, long_prompt(4000) | {"stream": True})
    chunks = [json.loads(data)["choices"][0] for _, data in events[:-1]]
    n_empty = sum(not chunk["text"] and not chunk["finish_reason"] for chunk in chunks)
    assert n_empty > 2 * (narrow.metrics()["cairn_steps_total"] - steps_before) + 5


@pytest.mark.parametrize(
    ("path", "body"),
    [(CHAT, HELLO), (MESSAGES, HELLO), ("/v1/responses", {"input": "a", "max_output_tokens": 16})],
)
def test_a_stream_in_the_queue_gets_events_of_its_protocol(narrow, path, body):
    with occupy(narrow):
        events = narrow.stream(path, body | {"model": "any", "stream": True})
        assert all(json.loads(data) for _, data in itertools.islice(events, 8))
        assert narrow.metrics()["cairn_sequences_waiting"] == 1
    assert list(events)[-1][0] in (None, "message_stop", "response.completed", "response.incomplete")


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gets_429_and_leaving_it_makes_room(narrow, stream):
    body = SHORT | {"stream": stream}
    with occupy(narrow):
        with dial(narrow, raw_post(TEXT, body)):
            wait_for_metric(narrow, "cairn_sequences_waiting", lambda n: n == 1)
            with pytest.raises(openai.RateLimitError) as refusal:
                narrow.openai().chat.completions.create(model="any", stream=stream, **HELLO)
            assert int(refusal.value.response.headers["Retry-After"]) > 0
        wait_for_metric(narrow, "cairn_sequences_waiting", lambda n: n == 0)


@pytest.mark.parametrize("reset", [False, True], ids=["close", "reset"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("phase", [COMPUTED, GENERATED], ids=["prefill", "decode"])
def test_a_client_that_leaves_stops_its_work(wide, phase, stream, reset):
    before = wide.metrics()
    body = long_prompt(200_000, seed=2 * stream + reset) if phase == COMPUTED else ENDLESS
    with dial(wide, raw_post(TEXT, body | {"stream": stream})) as client:
        wait_for_metric(wide, phase, lambda n: n > before[phase])
        client.sendall(b"more bytes")
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    wait_until_idle(wide)
    after = wide.metrics()
    assert after[COMPUTED] - before[COMPUTED] < 20_000
    assert after[LEFT] == before.get(LEFT, 0) + 1


def test_clients_that_leave_at_once_leave_nothing_behind(wide):
    for i in range(100):
        request = raw_post(TEXT, ENDLESS | {"stream": i % 2 == 0})
        dial(wide, request[: len(request) - i % 3]).close()
    wait_for_metric(wide, "cairn_connections", lambda n: n == 1)
    wait_until_idle(wide)
    wide.post(TEXT, SHORT)


def test_a_retry_after_a_hang_up_reuses_the_finished_chunks(wide):
    body, before = long_prompt(200_000, seed=10), wide.metrics()[COMPUTED]
    with dial(wide, raw_post(TEXT, body)):
        wait_for_metric(wide, COMPUTED, lambda n: n > before + 2000)
    wait_until_idle(wide)
    done = wide.metrics()[COMPUTED] - before
    retry = body | {"prompt": body["prompt"][: int(done) + 100]}  # the rest would only take time
    assert wide.post(TEXT, retry)["usage"]["prompt_tokens_details"]["cached_tokens"] >= done - 512


def others_are_served(server):
    server.get("/health")
    server.get("/ready")
    assert server.post(TEXT, SHORT)["usage"]["completion_tokens"] == 4
    assert server.events(TEXT, SHORT | {"stream": True, "max_tokens": 10})[-1] == (None, "[DONE]")


def test_huge_bodies_being_tokenised_delay_nobody(wide):
    request = raw_post(TEXT, {"prompt": "1 " * (2 << 20)})
    clients = [dial(wide, request) for _ in range(2)]
    wait_for_metric(wide, "cairn_request_memory_bytes", lambda used: used > 2 * 12 * len(request))
    others_are_served(wide)
    assert not any(map(has_reply, clients))
    for client in clients:
        with client:
            assert reply_on(client).status == 400


def test_a_long_prefill_leaves_room_in_every_step_for_a_stream(wide):
    with occupy(wide), dial(wide, raw_post(TEXT, long_prompt(200_000, seed=11))) as long:
        wait_for_metric(wide, "cairn_sequences_running", lambda n: n == 2)
        before = wide.metrics()
        wait_for_metric(wide, "cairn_steps_total", lambda n: n > before["cairn_steps_total"] + 10)
        after = wide.metrics()
        n_steps, n_tokens = (after[name] - before[name] for name in ("cairn_steps_total", GENERATED))
        assert n_tokens >= n_steps - 1
        assert after[COMPUTED] - before[COMPUTED] > n_tokens
        others_are_served(wide)
        assert not has_reply(long)


FLOOD = ENDLESS | {"stream": True, "n": 8, "logprobs": 20}


def test_a_reader_that_lags_is_cut_with_an_error_and_stalls_nobody(cairn, tiny_k31):
    with (
        Server(cairn, tiny_k31, "--request-memory", "16M") as s,
        dial(s, raw_post(TEXT, FLOOD), 4096) as slow,
    ):
        wait_for_metric(s, "cairn_sequences_running", lambda n: n == 8)
        others_are_served(s)
        wait_for(lambda: " 503 " in s.log())
        wait_for_metric(s, "cairn_sequences_running", lambda n: n == 0)
        assert s.metrics()["cairn_request_memory_bytes"] < 16 << 20
        *chunks, (_, last) = read_events(reply_on(slow))
        assert all(json.loads(data)["choices"] for _, data in chunks)
        assert "did not read" in error_of(json.loads(last))
        wait_until_idle(s)


def test_a_reader_that_has_stopped_is_dropped(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--idle-timeout", 1) as s, dial(s, raw_post(TEXT, FLOOD), 4096):
        wait_for_metric(s, LEFT, lambda n: n == 1)
        wait_until_idle(s)
