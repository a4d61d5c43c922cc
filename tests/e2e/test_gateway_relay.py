"""What crosses the gateway, and what becomes of a request whose worker fails. The workers are mocks."""

import http.client
import json
import signal
import socket
import threading
import time

import pytest

from support.certificates import make_certificate
from support.gateway import Gateway, MockWorker, chat, event, mock_reply, worker_of
from support.metrics import assert_promtool_accepts
from support.server import read_events, wait_for

CHAT = "/v1/chat/completions"
GENERATIONS = [CHAT, "/v1/completions", "/v1/responses", "/v1/messages"]


@pytest.fixture
def mock():
    with MockWorker("a") as worker:
        yield worker


@pytest.fixture
def gateway(cairn, mock):
    with Gateway(cairn, workers=[mock]) as running:
        yield running
        running.wait_until_idle()  # on whichever path its requests ended


@pytest.fixture
def trio(cairn):
    with (
        MockWorker("a") as a,
        MockWorker("b") as b,
        MockWorker("c") as c,
        Gateway(cairn, "--health-interval", 1000, workers=[a, b, c]) as running,
    ):
        yield running, [a, b, c]
        running.wait_until_idle()


def test_only_end_to_end_headers_cross(gateway, mock):
    extra = {"X-Own": "1", "Connection": "X-Private", "X-Private": "1", "Access-Control-Allow-Origin": "*"}
    mock.script = lambda h: h.reply(201, {"ok": True}, extra)
    sent = {"X-Mine": "x", "Connection": "X-Hop", "X-Hop": "1", "TE": "trailers", "X-Request-Id": "r-1"}
    sent |= {"X-Cairn-Prefill": mock.url, "X-Cairn-Voucher": "0", "Authorization": "Bearer theirs"}
    reply = gateway.request("POST", "/v1/other%20one?a=1&b=%2F", b"\xff not JSON", 201, sent)

    [seen] = mock.seen
    assert (seen.method, seen.path, seen.body) == ("POST", "/v1/other%20one?a=1&b=%2F", b"\xff not JSON")
    assert [seen.headers[name] for name in ("X-Mine", "X-Request-Id", "Authorization")] == [
        "x",
        "r-1",
        "Bearer theirs",
    ]
    assert not {"X-Hop", "TE", "X-Cairn-Prefill", "X-Cairn-Voucher", "Accept-Encoding"} & set(seen.headers)
    assert (reply.value, reply.headers["X-Own"], reply.headers["X-Request-Id"]) == ({"ok": True}, "1", "r-1")
    assert not {"X-Private", "Access-Control-Allow-Origin"} & set(reply.headers)
    assert_promtool_accepts(gateway)


def test_a_workers_own_routes_are_out_of_reach(gateway, mock):
    for path in ["/trace", "/handover/v1", "/v1/../trace", "/v1/%2e%2e/trace", "/web/..%2ftrace", "//trace"]:
        gateway.get(path, 404)
    gateway.request("PUT", CHAT, {}, 405)
    assert not mock.seen


def test_keys_and_sites_are_checked_in_front(cairn, mock):
    flags = ["--api-key", "front", "--worker-key", "back", "--allow-origin", "https://app.test"]
    with Gateway(cairn, *flags, "--allow-host", "gate.test", workers=[mock]) as gateway:
        assert gateway.post("/v1/messages", {}, 401, {"Authorization": None})["type"] == "error"
        gateway.get("/metrics", 401, {"Authorization": None})
        gateway.get("/admin/status", 401)
        gateway.post(CHAT, {}, 403, {"Origin": "https://other.test"})
        gateway.post(CHAT, {}, 403, {"Host": "other.test"})
        asks = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST", "Authorization": None}
        gateway.request("OPTIONS", CHAT, None, 204, asks)
        assert not mock.seen

        headers = {"Origin": "https://app.test", "Authorization": None, "X-Api-Key": "front"}
        reply = gateway.request("POST", CHAT, {}, 200, headers)
        assert reply.headers["Access-Control-Allow-Origin"] == "https://app.test"
        assert mock.seen[0].headers["Authorization"] == "Bearer back"
        assert not {"Origin", "X-Api-Key"} & set(mock.seen[0].headers)


def test_tls_on_both_sides(cairn, tmp_path):
    certificate, key = make_certificate(tmp_path)
    (both := tmp_path / "both.pem").write_text(certificate.read_text() + key.read_text())
    with MockWorker("a", tls=both) as mock:
        flags = ["--tls-cert", certificate, "--tls-key", key]
        with Gateway(cairn, *flags, workers=[mock], env={"SSL_CERT_FILE": certificate}) as gateway:
            assert gateway.events(CHAT, chat("hi", stream=True))[-1] == (None, "[DONE]")
        with Gateway(cairn, workers=[mock]) as gateway:
            assert "certificate" in gateway.replicas()[mock.url]["reason"]
            gateway.post(CHAT, {}, 503)


def test_a_large_body_arrives_whole_and_memory_is_bounded(cairn, mock):
    body = json.dumps(chat("é" * 500_000)).encode()
    with Gateway(cairn, "--request-memory", "16M", workers=[mock]) as gateway:
        gateway.post(CHAT, body)
        assert mock.seen[0].body == body
        gateway.post(CHAT, body * 3, 413)
        wait_for(lambda: gateway.metrics()["cairn_gateway_request_memory_bytes"] == 0)


@pytest.mark.parametrize("fault", ["dead", "reset", "headers only", "half a body", 500, 502, 503])
def test_a_workers_fault_before_the_first_byte_is_retried(trio, fault):
    gateway, (a, _, _) = trio
    scripts = {
        "reset": lambda h: h.reset(),
        "headers only": lambda h: (h.begin_stream(), h.chunk(b"data: {"), h.reset()),
        "half a body": lambda h: (h.begin(200, {"Content-Length": 9}), h.wfile.write(b"{}"), h.reset()),
    }
    if fault == "dead":
        a.stop()
    a.script = scripts.get(fault, lambda h: h.refuse(fault))
    assert worker_of(gateway.post(CHAT, chat("hi"))) == "b"
    assert gateway.replicas()[a.url]["failed"] == gateway.metrics()["cairn_gateway_retries_total"] == 1


@pytest.mark.parametrize("status", [400, 401, 404, 413, 429])
def test_a_4xx_is_passed_on_and_ejects_nobody(trio, status):
    gateway, mocks = trio
    for mock in mocks:
        mock.status = status
    for i in range(12):
        reply = gateway.request("POST", CHAT, chat(f"{i}"), status)
        assert "on purpose" in reply.text
        assert ("Retry-After" in reply.headers) == (status == 429)
    assert sum(len(mock.seen) for mock in mocks) == 12
    assert {r["state"] for r in gateway.replicas().values()} == {"ready"}


def test_a_worker_that_refuses_the_gateways_key_is_at_fault_and_not_the_client(cairn):
    with (
        MockWorker("a") as a,
        MockWorker("b") as b,
        Gateway(cairn, "--api-key", "right", "--health-interval", 1000, workers=[a, b]) as gateway,
    ):
        a.status = 401
        assert {worker_of(gateway.post(CHAT, chat(f"{i}"))) for i in range(8)} == {"b"}
        assert "--worker-key" in gateway.replicas()[a.url]["reason"]
        b.status = 401
        assert "--worker-key" in gateway.post(CHAT, chat("hi"), 502)["error"]["message"]
        gateway.wait_until_idle()


def test_a_request_that_fails_everywhere_reaches_two_workers_and_ejects_none(trio):
    gateway, mocks = trio
    for mock in mocks:
        mock.status = 500
    for _ in range(10):
        gateway.post(CHAT, chat("poison"), 500)
    assert sum(len(mock.seen) for mock in mocks) == 20
    assert {r["state"] for r in gateway.replicas().values()} == {"ready"}


def test_a_request_that_kills_workers_kills_only_two(trio):
    gateway, mocks = trio
    for mock in mocks:
        mock.script = lambda _, mock=mock: mock.stop()
    gateway.post(CHAT, chat("poison"), 502)
    assert sum(bool(mock.listener) for mock in mocks) == 1


def test_a_stale_connection_is_replaced(gateway, mock):
    """The health check has left one open, which the worker closes as the request arrives."""

    def close_once(h):
        mock.script = None
        h.close_connection = True

    mock.script = close_once
    assert worker_of(gateway.post(CHAT, chat("hi"))) == "a"
    assert (len(mock.seen), gateway.replicas()[mock.url]["failed"]) == (2, 0)


def test_a_worker_that_fails_requests_is_ejected_and_comes_back(cairn):
    with MockWorker("a") as a, MockWorker("b") as b, Gateway(cairn, workers=[a, b]) as gateway:
        a.status = 500
        for i in range(8):
            assert worker_of(gateway.post(CHAT, chat(f"{i}"))) == "b"
        assert "failed 3 requests in a row" in gateway.log()
        a.status = 200
        wait_for(lambda: worker_of(gateway.post(CHAT, chat(f"{time.time()}"))) == "a")


def test_without_a_ready_worker_it_gives_503_until_one_is_back(gateway, mock):
    mock.ready = 503
    gateway.wait_for_state(mock, "ejected")
    for path in GENERATIONS:
        reply = gateway.request("POST", path, chat("hi"), 503)
        assert reply.headers["Retry-After"]
        assert "no worker is ready" in reply.value["error"]["message"]
    gateway.get("/ready", 503)
    gateway.get("/health")
    mock.ready = 200
    gateway.wait_for_state(mock, "ready")
    gateway.post(CHAT, chat("hi"))
    assert len(mock.seen) == 1


def ask_with_package(gateway, path):
    messages = [{"role": "user", "content": "hi"}]
    if path == "/v1/messages":
        return gateway.anthropic().messages.create(model="m", max_tokens=9, messages=messages, stream=True)
    client = gateway.openai()
    if path == "/v1/responses":
        return client.responses.create(model="m", input="hi", stream=True)
    if path == CHAT:
        return client.chat.completions.create(model="m", messages=messages, stream=True)
    return client.completions.create(model="m", prompt="hi", stream=True)


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("end", ["reset", "close", "clean", "stall"])
def test_a_stream_that_breaks_in_mid_event_ends_in_an_error_that_clients_raise(cairn, mock, end):
    import anthropic
    import openai

    heard = threading.Semaphore(0)

    def break_off(h):
        opening, tokens, _, _ = mock_reply(h.path, ["one", "two"])
        h.begin_stream()
        h.chunk(opening + tokens[0] + tokens[1][:-9])
        heard.acquire()
        h.close_connection = True
        {"reset": h.reset, "clean": lambda: h.chunk(b""), "stall": lambda: h.has_left(60)}.get(end, int)()

    def read(stream, got):
        for item in stream:
            got.append(item.to_json(warnings=False))
            if '"one"' in got[-1]:
                heard.release()

    mock.script = break_off
    with Gateway(cairn, "--stall-timeout", 2 if end == "stall" else 100, workers=[mock]) as gateway:
        paths = [CHAT] if end == "stall" else GENERATIONS
        for path in paths:
            got = []
            with pytest.raises((openai.APIError, anthropic.APIError), match="in the middle of its reply"):
                read(ask_with_package(gateway, path), got)
            assert '"one"' in got[-1]
        assert len(mock.seen) == gateway.metrics()["cairn_gateway_cut_replies_total"] == len(paths)
        gateway.wait_until_idle()


def test_a_responses_stream_fails_with_both_its_events(gateway, mock):
    mock.gate.clear()
    stream = gateway.stream("/v1/responses", {"input": "hi", "stream": True})
    created = json.loads(next(stream)[1])["response"]
    next(stream)
    mock.stop()
    error, failed = [json.loads(data) for _, data in stream]
    assert [(e["type"], e["sequence_number"]) for e in (error, failed)] == [
        ("error", 2),
        ("response.failed", 3),
    ]
    assert (failed["response"]["id"], failed["response"]["error"]["code"]) == (created["id"], "server_error")


def test_a_cut_body_does_not_look_whole(gateway, mock):
    def cut(headers, body):
        def script(h):
            h.begin(200, {"Content-Type": "application/json"} | headers)
            h.wfile.write(body)
            h.close_connection = True

        mock.script = script

    cut({"Content-Length": 99}, b'{"a": 1}')
    gateway.post(CHAT, {}, 502)
    cut({"Connection": "close"}, b'{"a": "}')
    gateway.post(CHAT, {}, 502)
    cut({"Connection": "close"}, b'{"a": "}"}')
    assert gateway.post(CHAT, {}) == {"a": "}"}
    cut({"Content-Length": 4 << 20}, b" " * (2 << 20))
    with pytest.raises(http.client.IncompleteRead):
        gateway.post(CHAT, {})
    cut({"Content-Length": 2 << 20}, b"[%s]" % (b" " * ((2 << 20) - 2)))
    assert gateway.post(CHAT, {}) == []


GAVE_UP = b": cairn-figures 1 status=503 prompt=1 cached=0 generated=9 first_token=0.1 generation=0.1\n\n"


@pytest.mark.parametrize("worker_gives_up", [False, True])
def test_a_slow_client_holds_the_worker_back_loses_nothing_and_faults_nobody(gateway, mock, worker_gives_up):
    piece, n_pieces, sent = event({"choices": [{"text": "x" * 65536}]}), 1024, []
    end = event({"error": {"message": "too slow"}} if worker_gives_up else "[DONE]")

    def flood(h):
        h.begin_stream()
        for _ in range(n_pieces):
            h.chunk(piece)
            sent.append(1)
        h.chunk(GAVE_UP * worker_gives_up + end)
        h.chunk(b"")

    mock.script = flood
    connection = gateway.send("POST", CHAT, chat("hi", stream=True))
    reply = connection.getresponse()
    wait_for(lambda: (before := len(sent)) and not time.sleep(0.3) and len(sent) == before)
    assert len(sent) < n_pieces / 2
    assert reply.read() == piece * n_pieces + end
    connection.close()
    assert gateway.replicas()[mock.url]["failed"] == 0


@pytest.mark.parametrize("when", ["before the headers", "in mid-stream"])
def test_a_client_that_leaves_cancels_the_work(gateway, mock, when):
    mock.gate.clear()
    connection = gateway.send("POST", CHAT, chat("hi", stream=when == "in mid-stream"))
    wait_for(lambda: mock.n_open)
    if when == "in mid-stream":
        next(read_events(connection.getresponse()))
    connection.sock.shutdown(socket.SHUT_RDWR)
    connection.close()
    wait_for(lambda: mock.n_cancelled)
    assert (len(mock.seen), gateway.replicas()[mock.url]["failed"]) == (1, 0)


@pytest.mark.parametrize("first", ["was cancelled", "has only just left", "is still there"])
def test_a_client_that_gave_up_finds_its_worker_again_and_another_user_does_not(trio, first):
    gateway, mocks = trio
    a, is_retry = mocks[0], first != "is still there"
    a.gate.clear()
    connection = gateway.send("POST", CHAT, chat("slow " * 20))
    wait_for(lambda: a.n_open)
    if is_retry:
        connection.close()
    wait_for(lambda: a.n_cancelled or first != "was cancelled")
    again = gateway.send("POST", CHAT, chat("slow " * 20))
    wait_for(lambda: sum(len(mock.seen) for mock in mocks) == 2)
    a.gate.set()
    assert worker_of(json.load(again.getresponse())) == ("a" if is_retry else "b")
    assert gateway.metrics()['cairn_gateway_placements_total{kind="returned"}'] == is_retry
    connection.close()
    again.close()


def test_keep_alives_pass_as_they_come(gateway, mock):
    heard = threading.Semaphore(0)

    def tick(h):
        h.begin_stream()
        for piece in [b": wait\r\n\r\n", b": wait\r\n\r\n", b"data: [DONE]\n"]:
            h.chunk(piece)
            heard.acquire(b"wait" in piece)
        h.chunk(b"")

    mock.script = tick
    connection = gateway.send("POST", CHAT, chat("hi", stream=True))
    reply = connection.getresponse()
    for _ in range(2):
        assert reply.read(10) == b": wait\r\n\r\n"
        heard.release()
    assert reply.read() == b"data: [DONE]\n"
    connection.close()


def test_a_frozen_worker_gives_up_its_whole_replies(cairn):
    thaw = threading.Event()
    with (
        MockWorker("a") as a,
        MockWorker("b") as b,
        Gateway(cairn, "--health-timeout", 0.5, "--health-interval", 0.1, workers=[a]) as gateway,
    ):
        gateway.wait_for_state(a, "ready")
        a.gate.clear()
        connection = gateway.send("POST", CHAT, chat("hi"))
        wait_for(lambda: a.n_open)
        gateway.admin("POST", "workers", {"url": b.url})
        gateway.wait_for_state(b, "ready")
        a.answer = lambda _: thaw.wait()
        assert worker_of(json.load(connection.getresponse())) == "b"
        connection.close()
        thaw.set()


@pytest.mark.parametrize("finishes", [True, False])
def test_sigterm_stops_routing_first_and_cuts_only_with_an_error(cairn, mock, finishes):
    mock.gate.clear()
    with Gateway(cairn, "--drain-timeout", 1000, workers=[mock]) as gateway:
        stream = gateway.stream(CHAT, chat("hi", stream=True))
        next(stream)
        gateway.process.send_signal(signal.SIGTERM)
        gateway.wait_for_log("draining")
        gateway.get("/ready", 503)
        gateway.post(CHAT, chat("late"), 503)
        if finishes:
            mock.gate.set()
        else:
            gateway.process.send_signal(signal.SIGTERM)
        assert ("[DONE]" if finishes else "shutting down") in list(stream)[-1][1]
        gateway.process.wait()
