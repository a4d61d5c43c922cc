"""Where conversations go, and where workers come from. The workers are mocks."""

import contextlib
import json
import signal
import subprocess
import threading
import uuid
from collections import Counter

import pytest

from support.certificates import make_certificate
from support.gateway import Gateway, MockWorker, chat, mock_reply, worker_of, write_config
from support.server import wait_for

CHAT = "/v1/chat/completions"
SYSTEM = {"role": "system", "content": "You are helpful. " * 200}


@pytest.fixture
def mocks():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(MockWorker(name)) for name in "abcd"]


def turns(conversation, n):
    return [
        {"role": ("user", "assistant")[i % 2], "content": f"{conversation} says {i}"}
        for i in range(2 * n - 1)
    ]


BODIES = {
    CHAT: lambda c, n: {"messages": [SYSTEM, *turns(c, n)]},
    "/v1/messages": lambda c, n: {"messages": turns(c, n), "system": SYSTEM["content"]},
    "/v1/responses": lambda c, n: {"input": turns(c, n), "instructions": SYSTEM["content"]},
    "/v1/completions": lambda c, n: {"prompt": SYSTEM["content"] + f"The story of {c} goes on and on. " * n},
}


def replica_of(gateway, path, body):
    return gateway.request("POST", path, body).headers["X-Cairn-Replica"]


@pytest.mark.parametrize("path", BODIES)
def test_conversations_with_one_system_prompt_spread_and_each_stays(cairn, mocks, path):
    with Gateway(cairn, workers=mocks) as gateway:
        homes = {c: replica_of(gateway, path, BODIES[path](c, 1)) for c in range(12)}
        assert sorted(Counter(homes.values()).values()) == [3, 3, 3, 3]
        for n in (2, 3):
            for c in sorted(homes, key=lambda c: c * 5 * n % 13):
                assert replica_of(gateway, path, BODIES[path](c, n)) == homes[c]
        assert gateway.metrics()['cairn_gateway_placements_total{kind="returned"}'] == 24


def test_load_is_in_tokens_and_outlasts_health_checks(cairn, mocks):
    a, b = mocks[:2]
    a.gate.clear()
    b.gate.clear()
    with Gateway(cairn, "--health-interval", 0.01, workers=[a, b]) as gateway:
        streams = [gateway.stream(CHAT, chat(text, stream=True)) for text in ["long " * 8000, *"12345"]]
        for stream in streams:
            next(stream), next(stream)
        assert (a.n_open, b.n_open) == (1, 5)
        a.report = {"version": "checked"}
        wait_for(lambda: gateway.replicas()[a.url]["version"] == "checked")
        load = gateway.replicas()[a.url]["load"]
        assert (load["requests"], load["unanswered"], load["due_tokens"]) == (1, 0, 0)
        assert 10_000 <= load["held_tokens"] < 10_010
        for stream in streams:
            stream.close()
        gateway.wait_until_idle()


def test_a_saturated_worker_sheds_new_conversations_and_keeps_long_ones(cairn, mocks):
    a, b = mocks[:2]
    long, short = [{"role": "user", "content": "long " * 8000}], turns("short", 1)
    with Gateway(cairn, "--health-interval", 0.01, workers=[a]) as gateway:
        for messages in (long, short):
            gateway.post(CHAT, {"messages": messages})
        gateway.admin("POST", "workers", {"url": b.url})
        gateway.wait_for_state(b, "ready")
        a.report = {"running": 4, "waiting": 2, "max_running": 4}
        wait_for(lambda: gateway.replicas()[a.url]["report"])
        assert {worker_of(gateway.post(CHAT, chat(f"new {i}"))) for i in range(6)} == {"b"}
        assert worker_of(gateway.post(CHAT, {"messages": [*long, *turns("more", 2)[1:]]})) == "a"
        assert worker_of(gateway.post(CHAT, {"messages": turns("short", 2)})) == "b"


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_turn_that_another_worker_refused_still_finds_its_cache(cairn, mocks, status):
    a, b = mocks[:2]
    with Gateway(cairn, workers=[a, b]) as gateway:
        assert worker_of(gateway.post(CHAT, BODIES[CHAT](0, 1))) == "a"
        gateway.admin("POST", "workers/drain", {"url": a.url})
        b.status = status
        gateway.post(CHAT, BODIES[CHAT](0, 2), status)
        b.status = 200
        gateway.admin("POST", "workers/resume", {"url": a.url})
        gateway.wait_for_state(a, "ready")
        wait_for(lambda: worker_of(gateway.post(CHAT, chat(uuid.uuid4().hex))) == "b", "b to have room")
        assert worker_of(gateway.post(CHAT, BODIES[CHAT](0, 2))) == "a"


def test_a_prefill_worker_has_drained_only_once_its_prompts_are_handed_over(cairn, mocks):
    prefill, decode = mocks[:2]
    prefill.report, decode.report = {"role": "prefill"}, {"role": "decode"}
    steps = threading.Semaphore(0)

    def step_by_step(h):
        opening, tokens, closing, _ = mock_reply(h.path, ["one"])
        h.begin_stream()
        for piece in (opening, *tokens, closing):
            h.chunk(piece)
            steps.acquire(piece != closing)
        h.chunk(b"")

    decode.script = step_by_step
    with Gateway(cairn, workers=[prefill, decode]) as gateway:
        stream = gateway.stream(CHAT, chat("hi", stream=True))
        next(stream)
        assert gateway.admin("POST", "workers/drain", {"url": prefill.url})["state"] == "draining"
        steps.release()
        gateway.wait_for_state(prefill, "drained")
        steps.release()
        assert list(stream)[-1] == (None, "[DONE]")
        gateway.wait_until_idle()
        assert [replica["served"] for replica in gateway.replicas().values()] == [1, 1]


def test_a_prefill_worker_does_not_carry_the_decoding_of_whole_replies(cairn, mocks):
    prefill, decode = mocks[:2]
    prefill.report, decode.report = {"role": "prefill"}, {"role": "decode"}
    decode.gate.clear()
    with Gateway(cairn, "--health-interval", 0.05, workers=[prefill, decode]) as gateway:
        connection = gateway.send("POST", CHAT, chat("hi"))
        wait_for(lambda: decode.n_open)
        wait_for(lambda: not any(gateway.replicas()[prefill.url]["load"].values()), "the report to count")
        assert gateway.admin("POST", "workers/drain", {"url": prefill.url})["state"] == "draining"
        decode.gate.set()
        assert connection.getresponse().status == 200
        connection.close()
        gateway.wait_for_state(prefill, "drained")


def test_pairs_stay_within_a_version(cairn, mocks):
    labels = [("prefill", "v1"), ("decode", "v1"), ("prefill", "v2"), ("decode", "v2")]
    for mock, (role, version) in zip(mocks, labels, strict=True):
        mock.report = {"role": role, "version": version}
    p1, d1, p2, d2 = mocks
    with Gateway(cairn, workers=mocks) as gateway:
        for i in range(6):
            gateway.post(CHAT, chat(f"{i}"), headers={"X-Cairn-Prefill": p1.url})
        assert [{seen.headers["X-Cairn-Prefill"] for seen in d.seen} for d in (d1, d2)] == [
            {p1.url},
            {p2.url},
        ]
        gateway.admin("POST", "workers/drain", {"url": p2.url})
        for i in range(2):
            gateway.post(CHAT, chat(f"later {i}"))
        assert d2.seen[-1].headers["X-Cairn-Prefill"] == "none"
        assert not p1.seen
        assert not p2.seen
        gateway.wait_until_idle()


def test_a_drained_worker_finishes_its_streams_and_gets_no_more(cairn, mocks):
    a, b = mocks[:2]
    a.gate.clear()
    with Gateway(cairn, workers=[a, b]) as gateway:
        stream = gateway.stream(CHAT, {"messages": turns(0, 1), "stream": True})
        next(stream)
        assert gateway.admin("POST", "workers/drain", {"url": a.url + "/"})["state"] == "draining"
        assert worker_of(gateway.post(CHAT, {"messages": turns(0, 2)})) == "b"
        a.gate.set()
        assert list(stream)[-1] == (None, "[DONE]")
        gateway.wait_for_state(a, "drained")
        gateway.admin("POST", "workers/resume", {"url": a.url})
        gateway.wait_for_state(a, "ready")
        gateway.admin("POST", "workers/remove", {"url": a.url})
        gateway.wait_for_state(a, None)


def test_the_admin_api_refuses_what_is_wrong(cairn, mocks):
    with Gateway(cairn, workers=mocks[:1]) as gateway:
        for path, body, status, words in [
            ("workers", {"url": mocks[0].url}, 409, "already"),
            ("workers", {"url": "file:///x"}, 400, "url is faulty"),
            ("workers", {"url": mocks[1].url, "version": "a b"}, 400, "version is faulty"),
            ("workers", {"url": mocks[1].url, "verson": "v"}, 400, 'did you mean "version"'),
            ("workers", b"[", 400, "not valid JSON"),
            ("workers/drain", {"url": mocks[1].url}, 404, "no worker"),
            ("reload", None, 409, "--config"),
            ("status", None, 405, "methods"),
        ]:
            assert words in gateway.admin("POST", path, body, status)["error"]["message"]
        gateway.post("/admin/workers", {"url": mocks[1].url}, 401, {"Authorization": "Bearer wrong"})
        assert len(gateway.replicas()) == 1
    with Gateway(cairn, workers=mocks[:1], env={"CAIRN_ADMIN_TOKEN": None}) as gateway:
        assert "--admin-token" in gateway.admin("GET", "status", status=403)["error"]["message"]


def test_a_reload_drops_nothing_and_a_faulty_config_changes_nothing(cairn, mocks, tmp_path):
    a, b, c, _ = mocks
    a.gate.clear()
    config = write_config(tmp_path / "gateway.json", {"workers": [a.url]})
    with Gateway(cairn, "--config", config) as gateway:
        stream = gateway.stream(CHAT, chat("hi", stream=True))
        next(stream)
        saved = json.dumps({"workers": [{"url": b.url, "version": "v2"}]}, indent=1).replace("\n", "\r\n")
        config.write_text(saved, encoding="utf-16")
        gateway.wait_for_state(b, "ready")
        assert [(r["state"], r["version"]) for r in gateway.replicas().values()] == [
            ("draining", "default"),
            ("ready", "v2"),
        ]

        for faulty, words in [
            ({"workers": [c.url, {"url": c.url, "pool": "both"}]}, "workers[1].pool"),
            ({"workers": [c.url, "nowhere"]}, "workers[1] is faulty"),
            ({"workers": [c.url], "stall_timeout": -1}, "stall_timeout"),
            ({"wokers": [c.url]}, 'did you mean "workers"'),
            ({"format": 2}, "format"),
        ]:
            write_config(config, faulty)
            assert words in gateway.admin("POST", "reload", status=400)["error"]["message"]
            assert words in gateway.report()["config"]["error"]
            assert list(gateway.replicas()) == [a.url, b.url]
        assert gateway.metrics()["cairn_gateway_config_ok"] == 0
        assert "format" in cairn("gateway", "--port", 0, "--config", config, status=1).stderr

        a.gate.set()
        assert list(stream)[-1] == (None, "[DONE]")
        write_config(config, {"workers": [b.url]})
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("SIGHUP")
        gateway.wait_for_state(a, None)
        assert gateway.report()["config"]["error"] is None


@pytest.mark.parametrize("ready", [200, 503])
def test_a_request_waits_for_the_first_check_of_the_only_worker(cairn, mocks, tmp_path, ready):
    a, b = mocks[:2]
    checked, answer = threading.Event(), b.answer
    b.ready, b.answer = ready, lambda h: checked.wait() and answer(h)
    a.report, b.report, rollout = {"version": "v1"}, {"version": "v2"}, {"rollout": {"stable": "v1"}}
    config = write_config(tmp_path / "gateway.json", {"workers": [a.url]} | rollout)
    with Gateway(cairn, "--config", config, "--health-timeout", 1000) as gateway:
        write_config(config, {"workers": [b.url]} | rollout)
        gateway.admin("POST", "reload")
        with contextlib.closing(gateway.send("POST", CHAT, chat("hi"))) as connection:
            counts = ["cairn_gateway_open_requests", "cairn_gateway_unplaced_total"]
            wait_for(lambda: any(map(gateway.metrics().get, counts)), "the request to arrive")
            checked.set()
            assert connection.getresponse().status == ready


def test_a_request_waits_for_a_worker_that_was_just_resumed(cairn, mocks):
    with Gateway(cairn, "--health-timeout", 1000, workers=mocks[:1]) as gateway:
        for action in ("drain", "resume"):
            gateway.admin("POST", f"workers/{action}", {"url": mocks[0].url})
        assert worker_of(gateway.post(CHAT, chat("hi"))) == "a"


def test_an_added_worker_becomes_the_configs_once_that_lists_it(cairn, mocks, tmp_path):
    a, b = mocks[:2]
    config = write_config(tmp_path / "gateway.json", {"workers": [a.url]})
    with Gateway(cairn, "--config", config) as gateway:
        gateway.admin("POST", "workers", {"url": b.url})
        write_config(config, {"workers": [a.url, {"url": b.url, "version": "v2"}]})
        gateway.admin("POST", "reload")
        assert [gateway.replicas()[b.url][key] for key in ("source", "version")] == ["config", "v2"]
        write_config(config, {"workers": [a.url]})
        gateway.wait_for_state(b, None)


@pytest.mark.parametrize("end", ["finishes", "is cancelled", "is retried"])
def test_a_pair_that_is_removed_under_a_request_lasts_until_its_end(cairn, mocks, end):
    prefill, decode, plain = mocks[:3]
    prefill.report, decode.report = {"role": "prefill"}, {"role": "decode"}
    decode.gate.clear()
    with Gateway(cairn, workers=[prefill, decode]) as gateway:
        connection = gateway.send("POST", CHAT, chat("hi"))
        wait_for(lambda: decode.n_open)
        for mock in (prefill, decode):
            assert gateway.admin("POST", "workers/remove", {"url": mock.url})["state"] == "draining"
        gateway.admin("POST", "workers", {"url": plain.url})
        gateway.wait_for_state(plain, "ready")
        assert len(gateway.replicas()) == 3
        if end != "is cancelled":
            decode.gate.set() if end == "finishes" else decode.stop()
            assert worker_of(json.load(connection.getresponse())) == ("b" if end == "finishes" else "c")
        connection.close()
        wait_for(lambda: list(gateway.replicas()) == [plain.url], "the pair to go")
        gateway.wait_until_idle()


def test_a_url_with_v1_is_told_to_drop_it(cairn, mocks):
    mock = mocks[0]
    mock.status = 404
    with Gateway(cairn, workers=[f"{mock.url}/v1/"]) as gateway:
        assert "without /v1" in wait_for(lambda: gateway.replicas()[f"{mock.url}/v1"]["reason"])


def test_labels_go_when_the_config_drops_them(cairn, mocks, tmp_path):
    a, b = mocks[:2]
    b.report = {"role": "decode", "version": "own"}
    labelled = [{"url": mock.url, "pool": "prefill", "version": "given"} for mock in (a, b)]
    config = write_config(tmp_path / "gateway.json", {"workers": labelled})
    with Gateway(cairn, "--config", config, "--health-interval", 1000) as gateway:
        write_config(config, {"workers": [a.url, b.url]})
        gateway.admin("POST", "reload")
        labels = [(replica["pool"], replica["version"]) for replica in gateway.replicas().values()]
        assert labels == [("plain", "default"), ("decode", "own")]


def test_the_gateway_is_never_its_own_worker(cairn, mocks):
    with Gateway(cairn, workers=mocks[:1]) as gateway:
        gateway.admin("POST", "workers", {"url": gateway.url})
        assert "this gateway itself" in wait_for(lambda: gateway.replicas()[gateway.url]["reason"])
        with Gateway(cairn, workers=[gateway]) as outer:
            assert worker_of(outer.post(CHAT, chat("hi"))) == "a"


def only_asking(hosts):
    """A wrapper for a mount namespace in which names are looked up in this file alone."""
    switch = hosts.with_name("nsswitch.conf")
    switch.write_text("hosts: files\n")
    mounts = 'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && shift 2 && exec "$@"'
    wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mounts, "sh", hosts, switch]
    if subprocess.run([*wrapper, "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot make a mount namespace here")
    return wrapper


def test_a_worker_keeps_its_place_and_follows_its_name_when_it_is_listed_anew(cairn, tmp_path):
    (hosts := tmp_path / "hosts").write_text("127.0.0.1 old.test new.test\n")
    certificate, key = make_certificate(tmp_path, "old.test", "new.test")
    (both := tmp_path / "both.pem").write_text(certificate.read_text() + key.read_text())
    with MockWorker("a", tls=both) as mock:
        config = write_config(tmp_path / "gateway.json", {"workers": [mock.url]})
        env = {"SSL_CERT_FILE": certificate}
        with Gateway(cairn, "--config", config, wrapper=only_asking(hosts), env=env) as gateway:

            def is_asked_as(host):
                assert replica_of(gateway, CHAT, chat("hi")) == "1"
                return mock.seen[-1].headers["Host"] == f"{host}:{mock.port}"

            for kind, host in [("dns", "old.test"), ("dns", "new.test"), ("url", "127.0.0.1")]:
                write_config(config, {"workers": [{kind: f"https://{host}:{mock.port}"}]})
                gateway.admin("POST", "reload")
                wait_for(lambda host=host: is_asked_as(host), f"a request for {host}")
            write_config(config, {"workers": [{"dns": f"https://unknown.test:{mock.port}"}]})
            gateway.wait_for_state(mock, None)


def test_a_name_gives_a_worker_for_each_address_and_a_failed_lookup_keeps_them(cairn, tmp_path):
    (hosts := tmp_path / "hosts").write_text("127.0.0.2 pool.test\n")
    wrapper = only_asking(hosts)
    with MockWorker("a", host="127.0.0.2") as a, MockWorker("b", host="127.0.0.3", port=a.port) as b:
        flags = ["--worker-dns", f"http://pool.test:{a.port}", "--dns-interval", 0.05]
        with Gateway(cairn, *flags, wrapper=wrapper, env={"RESOLV_MULTI": "on"}) as gateway:
            gateway.wait_for_state(a, "ready")
            hosts.write_text("127.0.0.2 pool.test\n127.0.0.3 pool.test\n")
            gateway.wait_for_state(b, "ready")
            hosts.write_text("")
            gateway.wait_for_log("kept the addresses")
            assert {worker_of(gateway.post(CHAT, chat(f"{i}"))) for i in range(2)} == {"a", "b"}
            hosts.write_text("127.0.0.3 pool.test\n")
            gateway.wait_for_state(a, None)
            assert gateway.replicas()[b.url]["source"] == "dns"


def test_a_worker_without_ready_is_asked_for_health(cairn, mocks):
    mock, answer = mocks[0], mocks[0].answer
    mock.answer = lambda h: h.refuse(404) if h.path == "/ready" else answer(h)
    with Gateway(cairn, "--json", workers=[mock]) as gateway:
        assert json.loads(gateway.announcement) == {"url": gateway.url}
        assert worker_of(gateway.post(CHAT, chat("hi"))) == "a"


def test_conversations_and_stored_responses_outlast_a_restart(cairn, mocks, tmp_path):
    with Gateway(cairn, "--state-dir", tmp_path / "state", workers=mocks) as gateway:
        homes = [worker_of(gateway.post(CHAT, BODIES[CHAT](c, 1))) for c in range(6)]
        stored = gateway.post("/v1/responses", {"input": "hi"})["id"]
    with Gateway(cairn, "--state-dir", tmp_path / "state", workers=mocks[::-1]) as gateway:
        assert [worker_of(gateway.post(CHAT, BODIES[CHAT](c, 2))) for c in range(6)] == homes
        gateway.get(f"/v1/responses/{stored}")
        assert [seen.path for seen in mocks[2].seen][-1] == f"/v1/responses/{stored}"
    saved = tmp_path / "state" / "conversations.txt"
    saved.write_bytes(saved.read_bytes()[:-9])
    with Gateway(cairn, "--state-dir", tmp_path / "state", workers=mocks) as gateway:
        assert "is damaged" in gateway.log()


def test_what_the_admin_api_added_and_drained_outlasts_a_restart(cairn, mocks, tmp_path):
    a, b, c, d = mocks
    config = write_config(tmp_path / "gateway.json", {"workers": [a.url]})
    with Gateway(cairn, "--config", config, workers=[b]) as gateway:
        for added in (c, d):
            gateway.admin("POST", "workers", {"url": added.url, "version": "v2"})
        gateway.wait_for_state(c, "ready")
        for action, worker in [("drain", a), ("drain", b), ("remove", d)]:
            gateway.admin("POST", f"workers/{action}", {"url": worker.url})
    with Gateway(cairn, "--config", config, workers=[b]) as gateway:
        assert {url: (r["state"], r["version"]) for url, r in gateway.replicas().items()} == {
            a.url: ("drained", "default"),
            b.url: ("drained", "default"),
            c.url: ("ready", "v2"),
        }
    with Gateway(cairn) as gateway:
        gateway.admin("POST", "workers", {"url": a.url})
        assert "--state-dir" in gateway.log()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "--worker URL or --config"),
        ("--worker localhost", "--worker: a worker's URL looks like"),
        ("--admin-token t --stall-timeout soon", "--stall-timeout"),
        ("--admin-token same --api-key same", "must not be an API key"),
    ],
)
def test_wrong_flags(cairn, flags, words):
    done = cairn("gateway", "--port", 0, *flags.split(), status=2, env={"CAIRN_ADMIN_TOKEN": None})
    assert words in done.stderr
