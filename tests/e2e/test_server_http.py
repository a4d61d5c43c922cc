"""The server as an HTTP server: framing, limits, errors, and clients that misbehave."""

import gzip
import json
import re
import socket

import pytest

from support.server import Server, wait_for
from support.traffic import (
    ANTHROPIC,
    CHAT,
    ENDLESS,
    HELLO,
    SHORT,
    TEXT,
    dial,
    error_of,
    has_reply,
    head,
    padded,
    raw_post,
    read_to_end,
    reply_on,
    wait_for_metric,
    wait_until_idle,
)

LIMIT = 1 << 20
DIALECTS = pytest.mark.parametrize(("dialect", "headers"), [("openai", {}), ("anthropic", ANTHROPIC)])


@pytest.fixture(scope="module")
def server(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--threads", 1, "--max-body", "1M", "--request-memory", "8M") as s:
        yield s
        wait_until_idle(s)


@DIALECTS
def test_unknown_paths_and_methods_get_the_protocols_error(server, dialect, headers):
    assert "/v2/x" in error_of(server.post("/v2/x", {}, 404, headers), dialect)
    assert "nothing at" in error_of(server.get("/%ff%00%1b%0a", 404, headers), dialect)
    for method, path, allowed in [("GET", CHAT, "POST"), ("PATCH", "/health", "GET, HEAD")]:
        reply = server.request(method, path, None, 405, headers)
        assert reply.headers["Allow"] == allowed
        assert allowed in error_of(reply.value, dialect)
    assert "\x1b" not in server.log()


def test_a_query_is_ignored_and_a_path_is_decoded(server):
    assert server.post(f"{TEXT}?beta=true", SHORT)["usage"]["completion_tokens"] == 4
    assert server.get("/v1/models/tiny%2Dk31?x=%2F")["id"] == "tiny-k31"


@pytest.mark.parametrize(("path", "status"), [("/health", 200), ("/v1/models", 200), ("/nothing", 404)])
def test_head_gives_the_length_and_no_body(server, path, status):
    with dial(server, f"HEAD {path} HTTP/1.1\r\nConnection: close\r\n\r\n".encode()) as client:
        reply = read_to_end(client).decode()
    assert reply.startswith(f"HTTP/1.1 {status} ")
    assert reply.endswith("\r\n\r\n")
    assert f"Content-Length: {len(server.request('GET', path, status=status).text)}\r\n" in reply


def test_one_connection_carries_streams_errors_and_large_bodies(server):
    requests = [
        (raw_post(TEXT, SHORT | {"stream": True}), 200, b"[DONE]"),
        (head(TEXT, 1) + b"{", 400, b"error"),
        (raw_post("/nothing", {}), 404, b"error"),
        (head(TEXT, LIMIT) + padded(SHORT, LIMIT), 200, b"usage"),
    ]
    with dial(server) as client:
        for request, status, word in requests * 3:
            client.sendall(request)
            reply = reply_on(client)
            assert reply.status == status
            assert word in reply.read()


def test_requests_sent_ahead_are_answered_in_order(server):
    requests = [raw_post(TEXT, SHORT | {"stream": i == 1}, f"X-Request-Id: n{i}") for i in range(3)]
    too_large = head(TEXT, 4 * LIMIT, "X-Request-Id: n3") + b" " * 20_000
    with dial(server, b"".join(requests) + too_large) as client:
        replies = re.findall(r"HTTP/1.1 (\d+) .*?X-Request-Id: (\w+)", read_to_end(client).decode(), re.S)
    assert replies == [("200", "n0"), ("200", "n1"), ("200", "n2"), ("413", "n3")]


def test_a_stream_to_an_http_1_0_client_ends_with_the_connection(server):
    with dial(server, raw_post(TEXT, SHORT | {"stream": True}).replace(b"1.1", b"1.0", 1)) as client:
        assert read_to_end(client).endswith(b"data: [DONE]\n\n")


def test_expect_gets_leave_to_go_on_or_the_refusal(server):
    with dial(server, head(TEXT, 100_000, "Expect: 100-continue")) as client:
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(padded(SHORT, 100_000))
        assert reply_on(client).status == 200
    with dial(server, head(TEXT, 1 << 40, "Expect: 100-continue")) as client:
        assert client.recv(100).startswith(b"HTTP/1.1 413 ")


def in_chunks(data):
    return (data[at : at + 1000] for at in range(0, len(data), 1000))


@DIALECTS
@pytest.mark.parametrize("framing", [bytes, in_chunks])
def test_the_body_limit_is_exact(server, dialect, headers, framing):
    server.post(TEXT, framing(padded(SHORT, LIMIT)))
    for size in (LIMIT + 1, 20 * LIMIT):
        error = server.post(TEXT, framing(padded(SHORT, size)), 413, headers)
        assert "1.05 MB (--max-body)" in error_of(error, dialect)


def test_a_body_of_100_mb_is_taken_by_default(tiny_server):
    assert tiny_server.post(TEXT, padded(SHORT, 100 << 20))["usage"]["completion_tokens"] == 4


def test_encodings_are_refused_by_name(server):
    packed = gzip.compress(json.dumps(HELLO).encode())
    assert "Content-Encoding" in error_of(server.post(CHAT, packed, 415, {"Content-Encoding": "gzip"}))
    assert "Transfer-Encoding" in error_of(
        server.post(CHAT, b"0\r\n\r\n", 415, {"Transfer-Encoding": "gzip, chunked"})
    )
    server.post(CHAT, HELLO, 200, {"Content-Encoding": "identity"})


def test_large_headers_are_refused(server):
    server.get("/health", 200, {"Cookie": "x" * 30_000})
    assert "headers" in error_of(server.get("/health", 431, {"Cookie": "x" * 40_000}))


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01\0\0\r\n\r\n",
        b"BREW / HTTP/1.1\r\n\r\n",
        b"GET /health HTTP/1.1\r\nno colon\r\n\r\n",
        head(TEXT, -1),
        head(TEXT, "9" * 30),
        head(TEXT, 5, "Expect: more"),
        b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"x" * 100_000,
    ],
    ids=range(8),
)
def test_what_is_not_http_is_refused(server, data):
    with dial(server, data) as client:
        assert re.match(rb"HTTP/1.\d (4\d\d|501) ", client.recv(100))
    server.post(TEXT, SHORT)


def test_a_body_that_would_swell_in_memory_is_refused_unparsed(server):
    error = server.post(CHAT, HELLO | {"metadata": [{}] * 100_000}, 413)
    assert "--request-memory" in error_of(error)


def test_a_whole_reply_cannot_outgrow_the_memory(server):
    assert "--request-memory" in error_of(server.post(TEXT, ENDLESS | {"logprobs": 20, "n": 4}, 503))


def test_when_uploads_fill_the_memory_large_ones_wait_and_small_ones_pass(server):
    body = padded(SHORT, LIMIT)
    uploads = [dial(server, head(TEXT, LIMIT) + body[:-1]) for _ in range(3)]
    wait_for_metric(server, "cairn_request_memory_bytes", lambda used: used >= 6 * (LIMIT - 1))
    reply = server.request("POST", TEXT, body, 429)
    assert int(reply.headers["Retry-After"]) > 0
    assert "memory" in error_of(reply.value)
    server.post(TEXT, SHORT)
    uploads.pop().close()
    for client in uploads:
        with client:
            client.sendall(body[-1:])
            assert reply_on(client).status == 200
    wait_until_idle(server)


def test_what_a_client_sends_during_a_stream_is_not_kept(server):
    with dial(server, raw_post(TEXT, ENDLESS | {"stream": True})) as client:
        assert reply_on(client).status == 200
        client.settimeout(1)
        with pytest.raises(TimeoutError):
            client.sendall(b"x" * (100 << 20))
    wait_until_idle(server)


def test_slow_and_silent_clients_are_dropped_but_a_long_reply_is_not(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--threads", 1, "--idle-timeout", 0.5, "--keep-alive", 1000) as s:
        waiting = dial(s, raw_post(TEXT, ENDLESS))
        queued = dial(s, raw_post(TEXT, ENDLESS | {"stream": True}))
        with dial(s) as silent, dial(s, head(CHAT, 100, "anthropic-version: 1") + b"{") as stalled:
            assert silent.recv(1) == b""
            reply = reply_on(stalled)
            assert reply.status == 408
            assert "slowly" in error_of(json.load(reply), "anthropic")
        with dial(s, b"GET /health HTTP/1.1\r\nX: ") as dripping:
            wait_for(lambda: dripping.send(b"x") and has_reply(dripping))
            assert reply_on(dripping).status == 408
        with waiting, queued:
            assert not has_reply(waiting)
            assert 'status="499"' not in s.get("/metrics")


def test_it_outlasts_a_lack_of_descriptors(cairn, tiny_k31):
    with Server(cairn, tiny_k31, wrapper=["sh", "-c", 'ulimit -n 64 && exec "$@"', "-"]) as s:
        crowd = [dial(s) for _ in range(80)]
        s.post(TEXT, SHORT)
        assert s.log().count("connections are taken") == 1
        for client in crowd:
            client.close()
        wait_for_metric(s, "cairn_connections", lambda n: n == 1)


def test_ipv6(cairn, tiny_k31):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with Server(cairn, tiny_k31, "--host", "[::1]") as s:
        assert s.url == f"http://[::1]:{s.port}"
        s.post(TEXT, SHORT)
