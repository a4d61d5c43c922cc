"""Starting, watching and stopping the server."""

import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support.metrics import assert_promtool_accepts
from support.server import TIMEOUT, Server
from support.traffic import (
    CHAT,
    ENDLESS,
    HELLO,
    SHORT,
    TEXT,
    dial,
    error_of,
    padded,
    raw_post,
    reply_on,
    wait_for_metric,
    wait_until_idle,
)


def test_the_port_answers_while_the_model_loads_and_a_signal_ends_that(cairn, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        url = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = {
            "HF_ENDPOINT": url,
            "HF_HOME": tmp_path,
            "HF_HUB_OFFLINE": None,
            "HF_TOKEN": None,
            "no_proxy": "*",
        }
        with Server(cairn, "acme/tiny", env=env, wait=False) as s:
            s.get("/health")
            assert "loading" in error_of(s.get("/ready", 503))
            assert s.request("POST", CHAT, HELLO, 503).headers["Retry-After"]
            assert s.metrics()["cairn_ready"] == 0
    assert "stopped while loading" in s.log()


def test_a_model_that_cannot_load_ends_the_server(cairn, tiny_k31, tmp_path):
    assert "config.json" in cairn("serve", tmp_path, "--port", 0, status=1).stderr
    flags = ["--port", 0, "--memory", "400M", "--request-memory", "400M"]
    assert "--request-memory" in cairn("serve", tiny_k31, *flags, status=1).stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--port 65536",
        "--port http",
        "--max-body lots",
        "--keep-alive 0",
        "--drain-timeout -1",
        "--max-queue x",
        "--tls-key key.pem",
        "--allow-origin example.com",
        "--allow-origin http://example.com/page",
    ],
)
def test_a_wrong_flag_is_named(cairn, tiny_k31, flags):
    assert (
        flags.split()[0] in cairn("serve", tiny_k31, "--port", 0, *flags.split(), status=2, timeout=60).stderr
    )


def test_it_says_where_it_is_and_what_fits(cairn, tiny_k31):
    flags = [
        "--memory",
        "400M",
        "--max-sequences",
        3,
        "--max-context",
        4096,
        "--model-name",
        "mine",
        "--json",
    ]
    with Server(cairn, tiny_k31, *flags) as s:
        tokens = int(s.metrics()["cairn_cache_limit_tokens"])
        told = {"url": s.url, "context_tokens": 4096, "cache_tokens": tokens, "sequences": 3}
        told["layout"] = dict.fromkeys(["tp", "pp", "ep", "dp", "cp"], 1)
        assert json.loads(s.announcement) == told
        assert f"a context of 4096 tokens, {tokens} tokens of cache, 3 sequences" in s.log()
        assert f"\n{s.metrics()['cairn_state_slots_limit'] - 3:.0f} snapshots" in s.log()
        assert s.post(CHAT, HELLO)["model"] == "mine"


def test_a_folder_goes_by_the_last_name_that_was_typed(cairn, tiny_k31, tmp_path):
    (tmp_path / "my model").symlink_to(tiny_k31)
    for path, name in [(f"{tmp_path}/my model/", "my model"), (f"{tiny_k31}/.", "tiny-k31")]:
        with Server(cairn, path) as s:
            assert s.get("/v1/models")["data"][0]["id"] == name


@pytest.mark.cpu_only("--memory bounds the process")
def test_the_memory_for_requests_gives_way_to_the_model(cairn, smollm2):
    with Server(cairn, smollm2, "--memory", "330M") as s:
        assert "streamed" not in s.log()
        assert s.metrics()["cairn_request_memory_limit_bytes"] < (330 << 20) / 8
        assert s.post(CHAT, HELLO | {"temperature": 0})["choices"][0]["message"]["content"]


@pytest.mark.cpu_only("--memory bounds the process")
def test_large_bodies_at_once_stay_inside_the_memory(cairn, tiny_k31):
    def peak_bytes():
        status = Path(f"/proc/{s.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    with Server(cairn, tiny_k31, "--memory", "400M", "--max-context", 1024) as s:
        if "asan" in subprocess.run(["ldd", cairn.path], capture_output=True, text=True, check=False).stdout:
            pytest.skip("a sanitizer holds on to freed memory")
        before = peak_bytes()
        clients = [dial(s, raw_post(TEXT, {"prompt": "some words " * 150_000})) for _ in range(40)]
        assert {reply_on(client).status for client in clients} == {400, 429}
        assert peak_bytes() - before < s.metrics()["cairn_request_memory_limit_bytes"]
        for client in clients:
            client.close()
        wait_until_idle(s)
        s.post(TEXT, padded(SHORT, 10 << 20))


def test_each_request_has_an_id_and_one_log_line_without_its_text(tiny_server):
    def post(body, status, headers=None):
        reply = tiny_server.request("POST", f"{TEXT}?q=private", body, status, headers)
        assert reply.headers["x-request-id"] == reply.headers["request-id"]
        (line,) = [x for x in tiny_server.log().splitlines() if reply.headers["request-id"] in x]
        return line

    good = SHORT | {"prompt": "private"}
    pattern = r"req_\w{24} POST /v1/completions 200 [\d.]+s prompt=7 cached=\d generated=4"
    assert re.fullmatch(pattern, post(good, 200))
    assert re.fullmatch(pattern, post(good | {"stream": True}, 200))
    assert " 400 " in post(good | {"temperature": "private"}, 400)
    assert post(good, 200, {"X-Request-Id": "job-7:a.b_c"}).startswith("job-7:a.b_c POST")
    for harmful in ("a b", "<b>", "\x1b[2J", "x" * 129, ""):
        assert re.fullmatch(pattern, post(good, 200, {"X-Request-Id": harmful}))
    assert "private" not in tiny_server.log()


def test_metrics_count_what_happened(cairn, tiny_k31):
    with Server(cairn, tiny_k31) as s:
        s.post(TEXT, SHORT)
        s.events(TEXT, SHORT | {"stream": True, "prompt": "bye", "max_tokens": 10})
        s.post(TEXT, b"{", 400)
        s.get('/a"b', 404)
        s.get("/c", 404)
        wait_until_idle(s)
        metrics = s.metrics()
    expected = {
        'cairn_requests_total{route="/v1/completions",status="200"}': 2,
        'cairn_requests_total{route="/v1/completions",status="400"}': 1,
        'cairn_requests_total{route="other",status="404"}': 2,
        "cairn_prompt_tokens_total": 8,
        "cairn_generated_tokens_total": 14,
        "cairn_time_to_first_token_seconds_count": 2,
        'cairn_time_between_tokens_seconds_bucket{le="+Inf"}': 12,
        "cairn_request_duration_seconds_count": 2,
        'cairn_cache_tokens{state="held"}': 0,
    }
    assert {name: metrics[name] for name in expected} == expected
    parts = (
        metrics["cairn_time_to_first_token_seconds_sum"] + metrics["cairn_time_between_tokens_seconds_sum"]
    )
    assert 0 < parts <= metrics["cairn_request_duration_seconds_sum"]
    assert 0 < metrics["process_resident_memory_bytes"] < metrics["cairn_memory_limit_bytes"]


def test_promtool_accepts_the_metrics(tiny_server):
    tiny_server.post(CHAT, HELLO)
    assert_promtool_accepts(tiny_server)


def test_a_drain_turns_new_requests_away_and_lets_replies_finish(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--threads", 1, "--max-sequences", 1, "--drain-timeout", 1000) as s:
        blocker = dial(s, raw_post(TEXT, ENDLESS))
        wait_for_metric(s, "cairn_sequences_running", lambda n: n == 1)
        clients = [dial(s, raw_post(TEXT, SHORT | {"stream": stream})) for stream in (False, True)]
        wait_for_metric(s, "cairn_sequences_waiting", lambda n: n == 2)
        with dial(s), clients[0], clients[1]:  # an unused connection must not hold it up
            s.process.terminate()
            s.wait_for_log("draining")
            s.get("/health")
            s.get("/ready", 503)
            reply = s.request("POST", TEXT, SHORT, 503)
            assert "shutting down" in error_of(reply.value)
            assert reply.headers["Connection"] == "close"
            blocker.close()
            assert json.load(reply_on(clients[0]))["usage"]["completion_tokens"] == 4
            assert reply_on(clients[1]).read().endswith(b"data: [DONE]\n\n")
            assert s.process.wait(30) == 0


@pytest.mark.parametrize("hurry", [False, True], ids=["deadline", "second signal"])
def test_replies_that_a_drain_cuts_end_in_an_error(cairn, tiny_k31, hurry):
    with Server(cairn, tiny_k31, "--threads", 1, "--drain-timeout", 1000 if hurry else 0.1) as s:
        whole = dial(s, raw_post(TEXT, ENDLESS))
        wait_for_metric(s, "cairn_sequences_running", lambda n: n == 1)
        events = s.stream(TEXT, ENDLESS | {"stream": True})
        next(events)
        s.process.terminate()
        if hurry:
            s.wait_for_log("draining")
            s.process.send_signal(signal.SIGINT)
        assert "shutting down" in error_of(json.loads(list(events)[-1][1]))
        with whole:
            reply = reply_on(whole)
            assert reply.status == 503
            assert "shutting down" in error_of(json.load(reply))
        assert s.process.wait(TIMEOUT) == 0
