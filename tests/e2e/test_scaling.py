"""Pools that grow and shrink. tests/unit/gateway/scaling has the policy on a fake clock."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from support.gateway import MockWorker
from support.launching import Launching, lives, serve_command, shell
from support.metrics import assert_promtool_accepts
from support.server import wait_for
from support.traffic import SHORT, TEXT

REPORT = {"max_running": 8, "cache_tokens": 1000}


def test_a_pool_of_real_servers_grows_and_shrinks_under_streams_and_cuts_none(cairn, tiny_k31, tmp_path):
    launcher = {
        "start": serve_command(
            cairn, tiny_k31, "--port", "{port}", "--max-sequences", 2, "--drain-timeout", 0
        )
    }
    n_clients, numbers, served_by = 8, itertools.count(), set()

    def client(index):
        n_streams = 0
        while index < n_clients:
            body = SHORT | {"prompt": f"{next(numbers)} and so on", "max_tokens": 150, "stream": True}
            *_, last, done = g.events(TEXT, body | {"stream_options": {"include_usage": True}})
            assert (json.loads(last[1])["usage"]["completion_tokens"], done[1]) == (150, "[DONE]")
            n_streams += 1
        return n_streams

    def have_all_served():
        served_by.update(url for url, replica in g.replicas().items() if replica["served"])
        return len(served_by) == 3

    growing = {"max": 3, "shrink_after": 1e4}  # a stall of the clients must not shrink it yet
    with Launching(cairn, tmp_path, launcher, growing) as g, ThreadPoolExecutor(n_clients) as threads:
        g.wait_for_launches(1)
        clients = threads.map(client, range(n_clients))
        try:
            pids = [launch["pid"] for launch in g.wait_for_launches(3)]
            wait_for(have_all_served)
            n_clients = 1
            g.rescale(max=3, requests=3)
            g.wait_for_launches(2, "ended")
        finally:
            n_clients = 0
        assert all(list(clients))
        assert [launch["fault"] for launch in g.launches()] == [None] * 3
        assert (g.wanted(), sum(map(lives, pids))) == (1, 1)
        assert g.metrics()["cairn_gateway_cut_replies_total"] == 0
        assert "room to spare" in g.reasons()
        assert_promtool_accepts(g)


def test_without_a_command_each_pool_exports_what_its_own_load_wants(cairn, tmp_path):
    with (
        MockWorker(report=REPORT | {"role": "prefill"}) as prefill,
        MockWorker(report=REPORT | {"role": "decode", "cached_tokens": 1000}) as decode,
        Launching(
            cairn,
            tmp_path,
            None,
            {"max": 2, "pools": {"prefill": {"max": 3}, "decode": {}}},
            [prefill, decode],
        ) as g,
    ):
        prefill.report = prefill.report | {"running": 6}
        wait_for(lambda: g.wanted("prefill") == 3)
        assert g.wanted("decode") == 1  # a cache that is merely full is no pressure

        prefill.report = prefill.report | {"running": 0}
        decode.report = decode.report | {"cached_tokens": 100, "held_tokens": 900}
        wait_for(lambda: (g.wanted("prefill"), g.wanted("decode")) == (1, 2))
        assert "the cache that its sequences hold" in g.reasons()
        assert g.report()["launcher"] is None
        assert not (g.state / "launches.json").exists()


def test_slow_answers_raise_the_wanted_count(cairn, tmp_path):
    is_over = threading.Event()

    def client(_):
        while not is_over.is_set():
            g.events(TEXT, SHORT | {"stream": True})

    with (
        MockWorker(report=REPORT, first_token_s=0.05) as worker,
        Launching(cairn, tmp_path, None, {"max": 5, "first_token": 0.01}, [worker]) as g,
        ThreadPoolExecutor(4) as threads,
    ):
        clients = threads.map(client, range(4))
        try:
            wait_for(lambda: g.wanted() == 2)
        finally:
            is_over.set()
        list(clients)
        assert "its latency" in g.reasons()


def test_the_replica_that_holds_least_is_drained_and_only_then_stopped(cairn, tmp_path):
    with (
        MockWorker(report=REPORT | {"cached_tokens": 10}) as cheap,
        MockWorker(report=REPORT | {"cached_tokens": 900}) as dear,
    ):
        launcher = {
            "start": shell('shift "$0"; echo "$1"', "{slot}", cheap.url, dear.url),
            "stop": ["touch", f"{tmp_path}/stopped-{{slot}}"],
        }
        with Launching(cairn, tmp_path, launcher, {"min": 1, "max": 1}) as g:
            g.wait_for_launches(1)
            cheap.gate.clear()
            stream = g.stream(TEXT, SHORT | {"stream": True})
            next(stream)
            g.rescale(min=2, max=2)
            g.wait_for_launches(2)
            g.rescale(min=1, max=2)
            assert g.wait_for_launches(1, "draining")[0]["url"] == cheap.url
            for _ in range(5):
                g.post(TEXT, SHORT)
            assert (len(cheap.seen), len(dear.seen)) == (1, 5)
            assert g.launches("draining")
            assert not list(tmp_path.glob("stopped-*"))
            cheap.gate.set()
            assert list(stream)[-1][1] == "[DONE]"
            g.wait_for_state(cheap, None)
            assert [path.name for path in tmp_path.glob("stopped-*")] == ["stopped-0"]


def test_a_listed_worker_counts_for_its_pool_and_gives_its_version(cairn, tmp_path):
    with MockWorker(report=REPORT | {"role": "decode", "version": "v3"}) as worker:
        scaling = {"max": 1, "pools": {"prefill": {}, "decode": {}}}
        with Launching(cairn, tmp_path, {"start": ["sleep", "999"]}, scaling, [worker]) as g:
            launches = g.wait_for_launches(1, "starting")
            assert [(launch["pool"], launch["version"]) for launch in launches] == [("prefill", "v3")]


def test_a_launch_whose_version_gets_no_traffic_is_stopped(cairn, tmp_path):
    with MockWorker() as old, MockWorker(report={"version": "v2"}) as new:
        launcher = {"start": ["echo", old.url], "stop": ["true"]}
        with Launching(cairn, tmp_path, launcher | {"stop_on_exit": False}, {"max": 1, "version": "v1"}) as g:
            g.wait_for_launches(1)
        with Launching(cairn, tmp_path, launcher, {"max": 1}, [new], rollout={"stable": "v2"}) as g:
            assert g.wait_for_launches(1, "ended")[0]["version"] == "v1"
            assert "its version gets no new conversations" in g.reasons()


def test_a_rollout_in_place_leaves_the_pool_its_size_and_the_scaler_the_new_version(cairn, tmp_path):
    with MockWorker() as first, MockWorker() as second:
        start = shell('shift "$0"; echo "$1"', "{slot}", first.url, second.url)
        with Launching(
            cairn,
            tmp_path,
            {"start": start, "stop": ["true"], "slots": 2},
            {"min": 2, "max": 2, "version": "v1"},
        ) as g:
            g.wait_for_launches(2)
            g.admin("POST", "rollout/start", {"version": "v2", "move_after": 0})
            wait_for(lambda: g.report()["rollout"]["state"] == "judging")
            g.admin("POST", "rollout/promote", {})
            wait_for(lambda: g.report()["rollout"]["state"] == "promoted")
            assert [launch["version"] for launch in g.launches()] == ["v1", "v1", "v2", "v2"]
            g.admin("POST", "workers/remove", {"url": first.url})
            wait_for(lambda: len(g.launches("ended")) == 3)
            assert [launch["version"] for launch in g.wait_for_launches(2)] == ["v2", "v2"]


def test_a_request_wakes_an_empty_pool(cairn, tmp_path):
    with MockWorker() as worker:
        launcher = {"start": ["echo", worker.url], "stop": ["true"]}
        with Launching(cairn, tmp_path, launcher, {"min": 0, "max": 1}) as g:
            wait_for(lambda: g.wanted() == 0)
            assert g.request("POST", TEXT, SHORT, 503).headers["Retry-After"]
            (launch,) = g.wait_for_launches(1, "ended")
            assert (launch["fault"], launch["url"]) == (None, worker.url)
