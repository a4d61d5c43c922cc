"""The gateway before real servers."""

import contextlib
import json
import re

import pytest

from gateway_load import many_turns, open_streams
from support.gateway import Gateway, chat
from support.handover import EXACT, answer, prefiller
from support.server import Server

CHAT = "/v1/chat/completions"
KEY = ("--api-key", "shared")
GREEDY = {"temperature": 0, "max_tokens": 6}
LETTERS = {"temperature": 0, "max_output_tokens": 16, "logit_bias": {"97": 100}}  # so a response has an item


@pytest.fixture(scope="module")
def servers(cairn, tiny_k31):
    with contextlib.ExitStack() as stack:
        flags = [*KEY, "--threads", 1, "--version-name", "v7"]
        yield [stack.enter_context(Server(cairn, tiny_k31, *flags)) for _ in range(2)]


@pytest.fixture
def gateway(cairn, servers):
    with Gateway(cairn, *KEY, workers=servers) as running:
        yield running
        running.wait_until_idle()


def test_streams_have_the_workers_bytes_and_the_gateway_its_figures(gateway, servers):
    def plain(server, path, body):
        text = server.post(path, body | {"stream": True, "cache_salt": server.url + path})
        return re.sub(r'"(id|item_id|created|created_at|completed_at)":("[^"]*"|\d+)', "", text)

    bodies = {
        CHAT: chat("hello there", **GREEDY),
        "/v1/completions": {"prompt": "hello there"} | GREEDY,
        "/v1/messages": chat("hello again", model="m", **GREEDY),
        "/v1/responses": {"input": "hello once more", "temperature": 0, "max_output_tokens": 16},
    }
    starts = [len(server.log()) for server in servers]
    relayed = [plain(gateway, path, body) for path, body in bodies.items()]
    for _ in range(2):
        gateway.post(CHAT, chat("and a whole reply", **GREEDY))
    gateway.wait_until_idle()
    metrics = gateway.metrics()
    logs = "".join(server.log()[start:] for server, start in zip(servers, starts, strict=True))
    for name in ("prompt", "cached", "generated"):
        assert metrics[f"cairn_gateway_{name}_tokens_total"] == sum(
            map(int, re.findall(rf"{name}=(\d+)", logs))
        )
    assert metrics['cairn_gateway_tries_total{version="v7",outcome="ok"}'] == 6
    assert metrics["cairn_gateway_cached_tokens_total"] > 0
    assert relayed == [plain(servers[0], path, body) for path, body in bodies.items()]

    report = gateway.replicas()[servers[0].url]["report"]
    assert report["max_running"] == 32
    assert report["memory_bytes"] > 0
    assert report["cache_tokens"] > 0
    asks = {"X-Cairn-Figures": "1", "Authorization": None}
    assert servers[0].get("/ready", headers=asks) == {"status": "ready"}


def test_the_other_routes(gateway, servers):
    for path in ["/v1/models", "/", "/web/main.js"]:
        assert gateway.get(path) in [server.get(path) for server in servers]
    head = gateway.request("HEAD", "/")
    assert head.headers["Content-Security-Policy"]
    assert head.headers["Content-Length"] == servers[0].request("HEAD", "/").headers["Content-Length"]
    for path, body in [
        ("/tokenize", {"prompt": "hi"}),
        ("/v1/messages/count_tokens?beta=true", chat("hi", model="m")),
    ]:
        assert gateway.post(path, body) == servers[0].post(path, body)
    assert "messages" in gateway.post(CHAT, {}, 400)["error"]["message"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_stored_response_is_found_on_its_worker(gateway, streams):
    def respond(**body):
        body |= LETTERS | {"stream": streams}
        if streams:
            return json.loads(gateway.events("/v1/responses", body)[-1][1])["response"]
        return gateway.post("/v1/responses", body)

    for i in range(3):
        first = respond(input=f"hello {i}")
        second = respond(input="go on", previous_response_id=first["id"])
        reference = {"type": "item_reference", "id": second["output"][0]["id"]}
        respond(
            input=[{"role": "user", "content": f"other {i}"}, reference, {"role": "user", "content": "so?"}]
        )
        for response in (first, second):
            assert gateway.get(f"/v1/responses/{response['id']}")["id"] == response["id"]
            gateway.request("DELETE", f"/v1/responses/{response['id']}")


def test_a_response_on_a_drained_worker_gets_the_error_at_which_clients_send_all(gateway):
    body = {"input": "hello"} | LETTERS
    first = gateway.request("POST", "/v1/responses", body)
    [home] = [
        url for url, r in gateway.replicas().items() if str(r["id"]) == first.headers["X-Cairn-Replica"]
    ]
    later = body | {"previous_response_id": first.value["id"]}
    gateway.admin("POST", "workers/drain", {"url": home})
    error = gateway.post("/v1/responses", later | {"stream": True}, 400)["error"]
    assert error["code"] == "previous_response_not_found"
    assert "by the server that made it" in error["message"]
    gateway.admin("POST", "workers/resume", {"url": home})
    gateway.wait_for_state(home, "ready")
    gateway.post("/v1/responses", later)


def test_a_decode_server_takes_prefill_servers_that_the_gateway_vouches_for(cairn, tiny_k31):
    secret, ids = {"CAIRN_HANDOVER_KEY": "between servers"}, list(range(10, 210))
    with (
        prefiller(cairn, tiny_k31, env=secret) as prefill,
        Server(cairn, tiny_k31, "--role", "decode", *EXACT, env=secret) as decode,
    ):

        def handovers():
            return decode.metrics()['cairn_handovers_total{outcome="done"}']

        alone = answer(decode, ids)
        body = {"prompt": ids, "max_tokens": 1}
        decode.post("/v1/completions", body, 400, {"X-Cairn-Prefill": prefill.url})
        with Gateway(cairn, "--handover-key", "a guess", workers=[prefill, decode]) as gateway:
            assert answer(gateway, ids) == alone
        assert handovers() == 0
        assert "same --handover-key" in decode.log()
        with Gateway(cairn, workers=[prefill, decode], env=secret) as gateway:
            assert answer(gateway, ids) == alone
            gateway.wait_until_idle()
        assert handovers() == 1


def test_the_api_key_vouches_for_nothing(cairn, tiny_k31):
    """Clients have it."""
    with prefiller(cairn, tiny_k31, *KEY) as listed, prefiller(cairn, tiny_k31, *KEY) as other:
        role = ["--role", "decode", "--prefill", listed.url, "--handover-key", KEY[1], *EXACT, *KEY]
        with Server(cairn, tiny_k31, *role) as decode:
            with Gateway(cairn, *KEY, "--handover-key", KEY[1], workers=[other, decode]) as gateway:
                answer(gateway, list(range(10, 210)))
            assert [server.metrics()["cairn_prompt_tokens_total"] for server in (listed, other)] == [0, 0]


def test_many_turns_recompute_under_half_of_what_round_robin_does(cairn, tiny_k31):
    """bench/gateway.py in short, with a client that goes round in HAProxy's stead."""
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Server(cairn, tiny_k31, "--threads", 1)) for _ in range(4)]
        gateway = stack.enter_context(Gateway(cairn, workers=workers))
        ports = {"gateway": [gateway.port], "round": [worker.port for worker in workers]}
        tokens = {name: many_turns(ports[name], 5, 8, 1, name) for name in ports}
    assert tokens["gateway"].computed <= tokens["round"].computed / 2


def test_open_streams_take_little_memory(cairn, tmp_path):
    streams = open_streams(cairn.path, 400, tmp_path)
    assert streams.n_whole == 400
    assert streams.peak_bytes - streams.idle_bytes < 400 * 100_000
