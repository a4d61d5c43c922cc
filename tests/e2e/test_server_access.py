"""Keys, TLS, and which web pages may call the server."""

import json
import socket

import anthropic
import openai
import pytest

from support.certificates import make_certificate
from support.server import Server
from support.traffic import (
    ANTHROPIC,
    ENDLESS,
    SHORT,
    TEXT,
    dial,
    error_of,
    head,
    padded,
    raw_post,
    reply_on,
    wait_for_metric,
    wait_until_idle,
)

KEY = "sesame-4711"
FRIEND = "https://friend.example:8443"
NO_KEY = {"Authorization": None}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def guarded(cairn, tiny_k31, certificate):
    flags = ["--tls-cert", certificate[0], "--tls-key", certificate[1], "--allow-origin", f"{FRIEND}/"]
    with Server(cairn, tiny_k31, *flags, "--threads", 1, "--max-body", "4M", env={"CAIRN_API_KEY": KEY}) as s:
        yield s
        assert KEY not in s.log()


def test_both_clients_pass_with_the_key_and_fail_without(guarded):
    assert guarded.url.startswith("https://")
    for connect, package in [(guarded.openai, openai), (guarded.anthropic, anthropic)]:
        assert connect().models.list().data[0].id == "tiny-k31"
        with pytest.raises(package.AuthenticationError, match="wrong"):
            connect(api_key="other").models.list()


@pytest.mark.parametrize("offer", ["", "Bearer", f"Bearer {KEY[:-1]}", f"Bearer {KEY}1", f"Basic {KEY}", KEY])
def test_only_the_whole_key_passes(guarded, offer):
    reply = guarded.request("POST", TEXT, SHORT, 401, {"Authorization": offer})
    assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert "API key" in error_of(reply.value)


def test_either_header_may_bring_the_key(guarded):
    guarded.post(TEXT, SHORT, 200, {"Authorization": f"bearer  {KEY}", "x-api-key": "other"})
    guarded.post(TEXT, SHORT, 200, {"Authorization": "Bearer other", "x-api-key": KEY})


def test_probes_and_the_page_need_no_key_but_metrics_do(guarded):
    for path in ("/health", "/ready", "/"):
        guarded.get(path, 200, NO_KEY)
    for path in ("/metrics", "/v1/models", "/v1/models/tiny-k31", "/%6detrics"):
        assert "missing" in error_of(guarded.get(path, 401, NO_KEY | ANTHROPIC), "anthropic")


def test_a_large_body_is_not_awaited_without_the_key(guarded):
    with dial(guarded, head(TEXT, 1 << 20)) as client:
        assert reply_on(client).status == 401


def test_the_flag_outranks_the_environment(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--api-key", "new", env={"CAIRN_API_KEY": "old"}) as s:
        s.post(TEXT, SHORT)
        s.post(TEXT, SHORT, 401, {"Authorization": "Bearer old"})


def test_tls_carries_large_bodies_refusals_and_many_streams_on_one_connection(guarded):
    guarded.post(TEXT, padded(SHORT, 4 << 20))
    guarded.post(TEXT, padded(SHORT, 9 << 20), 413)
    request = raw_post(TEXT, SHORT | {"stream": True, "n": 3, "logprobs": 20}, f"x-api-key: {KEY}")
    with dial(guarded) as client:
        for _ in range(100):
            client.sendall(request)
            assert reply_on(client).read().endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_is_noticed_under_tls(guarded, stream):
    with dial(guarded, raw_post(TEXT, ENDLESS | {"stream": stream}, f"x-api-key: {KEY}")):
        wait_for_metric(guarded, "cairn_sequences_running", lambda n: n == 1)
    wait_until_idle(guarded)


def test_plain_http_to_the_tls_port_gets_nothing(guarded):
    with socket.create_connection((guarded.host, guarded.port)) as client:
        client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        with pytest.raises(ConnectionError):
            reply_on(client)
    guarded.get("/health")


def test_faulty_tls_files_are_named(cairn, tiny_k31, certificate, tmp_path):
    chain, key = certificate
    other_key = make_certificate(tmp_path)[1]
    for files, words in [
        ((tmp_path / "none.pem", key), "none.pem: No such file"),
        ((key, key), f"{key} must hold a certificate"),
        ((chain, other_key), f"{other_key} must hold the private key"),
    ]:
        flags = ["--port", 0, "--tls-cert", files[0], "--tls-key", files[1]]
        assert words in cairn("serve", tiny_k31, *flags, status=1).stderr


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1", FRIEND])
def test_a_foreign_page_cannot_even_post(tiny_server, origin):
    before = tiny_server.metrics()["cairn_prompt_tokens_total"]
    simple = {"Origin": origin, "Content-Type": "text/plain"}
    preflight = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    for method, headers in [("POST", simple), ("OPTIONS", preflight)]:
        reply = tiny_server.request(method, TEXT, json.dumps(SHORT), 403, headers)
        assert "--allow-origin" in error_of(reply.value)
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert tiny_server.metrics()["cairn_prompt_tokens_total"] == before


def test_the_servers_own_page_may_post(tiny_server):
    tiny_server.post(TEXT, SHORT, 200, {"Origin": tiny_server.url})


def test_a_listed_origin_gets_leave_and_can_read_errors(guarded):
    asks = {
        "Origin": FRIEND,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "a,b",
    }
    leave = guarded.request("OPTIONS", TEXT, None, 204, NO_KEY | asks)
    assert leave.headers["Access-Control-Allow-Headers"] == "a,b"
    replies = [
        leave,
        guarded.request("POST", TEXT, SHORT | {"stream": True}, 200, {"Origin": FRIEND}),
        guarded.request("POST", TEXT, SHORT, 401, NO_KEY | {"Origin": FRIEND}),
        guarded.request("POST", TEXT, padded(SHORT, 5 << 20), 413, {"Origin": FRIEND}),
    ]
    assert [reply.headers["Access-Control-Allow-Origin"] for reply in replies] == [FRIEND] * 4
    guarded.post(TEXT, SHORT, 403, {"Origin": f"{FRIEND}0"})


def test_a_listed_origin_gets_leave_to_delete_a_response(guarded):
    asks = {"Origin": FRIEND, "Access-Control-Request-Method": "DELETE"}
    leave = guarded.request("OPTIONS", "/v1/responses/resp_1", None, 204, NO_KEY | asks)
    assert "DELETE" in leave.headers["Access-Control-Allow-Methods"].split(", ")


def test_a_name_that_was_pointed_at_loopback_is_refused(cairn, tiny_k31, guarded):
    with Server(cairn, tiny_k31, "--allow-host", "proxy.example,box") as s:
        for host in ("other.example:80", "localhost.other.example", "127.0.0.1.other.example", "boxes"):
            error = s.post(TEXT, SHORT, 403, {"Host": host, "Origin": f"http://{host}"})
            assert "--allow-host" in error_of(error)
        for host in ("localhost:9", "LOCALHOST", "[::1]:9", "127.0.0.2", "proxy.example:443", "box"):
            s.get("/v1/models", 200, {"Host": host})
    guarded.get("/v1/models", 200, {"Host": "other.example"})


def test_it_will_not_listen_beyond_loopback_without_a_key(cairn, tiny_k31, tiny_server):
    """The port is taken, so a server that passes the check fails next, and never listens."""

    def serve(*flags, status):
        flags = ["--host", "0.0.0.0", "--port", tiny_server.port, *flags]
        return cairn("serve", tiny_k31, *flags, env={"CAIRN_API_KEY": ""}, status=status, timeout=60).stderr

    assert "--allow-no-key" in serve(status=2)
    assert "empty" in serve("--api-key=", status=2)
    for flags in (["--allow-no-key"], ["--api-key", KEY]):
        assert "already in use; choose another --port" in serve(*flags, status=1)
