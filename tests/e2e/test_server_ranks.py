"""What a server tells of its ranks, and how it ends when one fails."""

import json
import os
import re
import signal

import pytest

from support.completions import complete, random_ids
from support.handover import Counters, answer, decoder, prefiller
from support.metrics import assert_promtool_accepts
from support.server import TIMEOUT, Server, wait_for
from support.traffic import ENDLESS, SHORT, TEXT, dial, error_of, raw_post, reply_on, wait_for_metric


def pid_of(server, rank):
    return int(re.search(rf'cairn_rank_info{{rank="{rank}".*pid="(\d+)"', server.get("/metrics"))[1])


def test_a_plain_server_is_one_rank(tiny_server):
    complete(tiny_server, random_ids(200, "one rank"))
    metrics = tiny_server.metrics()
    assert pid_of(tiny_server, 0) == tiny_server.process.pid
    assert metrics['cairn_layout_info{tp="1",pp="1",ep="1",dp="1",cp="1"}'] == 1
    assert metrics['cairn_rank_cache_limit_tokens{rank="0"}'] == metrics["cairn_cache_limit_tokens"]
    cached = metrics['cairn_rank_cache_tokens{rank="0",state="cached"}']
    assert cached == metrics['cairn_cache_tokens{state="cached"}'] > 0
    assert 0 < metrics['cairn_rank_weight_bytes{rank="0"}'] < metrics['cairn_rank_memory_bytes{rank="0"}']
    assert " ranks, as " not in tiny_server.log()


def test_limits_count_all_groups_and_each_rank_shows_its_part(cairn, tiny_k31):
    flags = ["--tp", 2, "--cp", 2, "--dp", 2, "--max-sequences", 3, "--cache-tokens", 4096, "--json"]
    with Server(cairn, tiny_k31, *flags) as s:
        told = json.loads(s.announcement)
        assert told["layout"] == {"tp": 2, "pp": 1, "ep": 1, "dp": 2, "cp": 2}
        assert "4 ranks, as --tp 2" in s.log()
        complete(s, random_ids(256, "parts"), 1)
        with dial(s, raw_post(TEXT, ENDLESS | {"max_tokens": 3000})):
            wait_for_metric(s, "cairn_sequences_running", lambda n: n == 1)
            metrics = s.metrics()

        def each(name, labels=""):
            return [metrics[f'cairn_rank_{name}{{rank="{rank}"{labels}}}'] for rank in range(4)]

        assert told["sequences"] == metrics["cairn_sequences_limit"] == 6
        assert told["cache_tokens"] == metrics["cairn_cache_limit_tokens"] == sum(each("cache_limit_tokens"))
        assert sorted(each("cache_tokens", ',state="cached"')) == [0, 0, 128, 128]
        assert all(each("cache_limit_bytes") + each("weight_bytes"))
        assert sorted(metrics[f'cairn_group_sequences_running{{group="{i}"}}'] for i in (0, 1)) == [0, 1]
        assert len({pid_of(s, rank) for rank in range(4)}) == 4
        assert_promtool_accepts(s)


@pytest.mark.parametrize("signalled", ["never", "before", "after"])
def test_a_dead_rank_is_named_to_all_and_ends_the_server(cairn, tiny_k31, signalled):
    with Server(cairn, tiny_k31, "--tp", 2, "--drain-timeout", 1000) as s:
        s.status = 1
        whole = dial(s, raw_post(TEXT, ENDLESS))
        wait_for_metric(s, "cairn_sequences_running", lambda n: n == 1)
        events = s.stream(TEXT, ENDLESS | {"stream": True})
        next(events)
        if signalled == "before":
            s.process.terminate()
            s.wait_for_log("draining")
        os.kill(pid_of(s, 1), signal.SIGKILL)
        with whole:
            reply = reply_on(whole)
            if signalled == "after":
                s.process.terminate()
            later = [s.get("/health", 503), s.get("/ready", 503), s.post(TEXT, SHORT, 503)]
            assert reply.status == 503
            cause = error_of(json.load(reply))
        assert "rank 1" in cause
        assert {error_of(body) for body in [*later, json.loads(list(events)[-1][1])]} == {cause}
        assert s.process.wait(TIMEOUT) == 1
        assert s.log().count(cause) == 1


def test_a_dead_rank_of_a_prefill_server_only_delays_the_client(cairn, tiny_k31):
    ids = random_ids(100, "delayed")
    with (
        prefiller(cairn, tiny_k31, "--tp", 2) as prefill,
        decoder(cairn, tiny_k31, [prefill]) as decode,
        dial(decode, raw_post(TEXT, {"prompt": random_ids(200_000, "long")})),
    ):
        prefill.status = 1
        counters = Counters(decode)
        wait_for(lambda: counters["handover_received_tokens"] > 0)
        os.kill(pid_of(prefill, 1), signal.SIGKILL)
        wait_for(lambda: counters["computed_tokens"] > 0)
        assert counters.outcomes() == {"failed": 1}
        assert answer(decode, ids).ids
        assert prefill.process.wait(TIMEOUT) == 1
