"""Handovers that break off or are given up: the client sees only a delay, and both sides are left free."""

import signal
import socket
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from support.completions import body_for, random_ids, together
from support.handover import (
    ALIVE,
    EXACT,
    ROUTE,
    STAGES,
    Caller,
    Counters,
    Proxy,
    answer,
    answer_of,
    decoder,
    fresh_salt,
    order_of,
    prefiller,
    via,
    wait_until_free,
    wait_until_up,
)
from support.server import TIMEOUT, Server, wait_for
from support.traffic import ENDLESS, TEXT, dial, head, raw_post, wait_for_metric

IDS, OTHER_IDS = random_ids(300, "faults"), random_ids(300, "others")
LONG_IDS = random_ids(200_000, "long")  # far more than any test waits for
HASTY = ("--handover-timeout", 2)


@pytest.fixture(scope="module")
def plain(cairn, tiny_k31):
    with Server(cairn, tiny_k31, *EXACT) as server:
        yield server


@pytest.fixture(scope="module")
def want(plain):
    return answer(plain, IDS)


@pytest.fixture(scope="module")
def prefill(cairn, tiny_k31):
    with prefiller(cairn, tiny_k31) as server:
        yield server


@pytest.fixture(scope="module")
def proxy(prefill):
    with Proxy(prefill) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def decode(cairn, tiny_k31, prefill, proxy):
    with decoder(cairn, tiny_k31, [proxy, prefill]) as server:
        yield server


def warm_up(decode, proxy):
    """Also leaves the proxy another prompt's messages to replay."""
    wait_until_up(decode, proxy)
    counters = Counters(decode)
    answer(decode, OTHER_IDS, proxy)
    assert counters.outcomes() == {"done": 1}


@contextmanager
def in_background(function, *args):
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(function, *args)


FAULTS = [(stage, fault) for stage in STAGES for fault in ("flip", "cut", "replay")]
FAULTS += [
    ("start", "repeat"),
    ("start", "skip"),
    ("middle", "repeat"),
    ("middle", "skip"),
    ("state", "skip"),
]
FAULTS += [("first page", "flip first")]


@pytest.mark.parametrize(("stage", "fault"), FAULTS)
def test_a_spoiled_handover_falls_back(want, prefill, proxy, decode, stage, fault):
    warm_up(decode, proxy)
    proxy.spoil(stage, fault)
    salt, counters = fresh_salt(), Counters(decode)
    assert answer(decode, IDS, proxy, cache_salt=salt) == want
    assert counters.outcomes() == {"refused" if (stage, fault) == ("order", "replay") else "failed": 1}
    assert counters["computed_tokens"] == len(IDS) + 3
    assert answer(decode, IDS, proxy, cache_salt=salt) == want  # from what that left in the cache
    wait_until_free(decode, prefill)


def test_a_model_without_state_keeps_the_pages_that_came_sound(cairn, smollm2):
    ids = IDS[:200]
    with (
        prefiller(cairn, smollm2) as prefill,
        Proxy(prefill) as proxy,
        decoder(cairn, smollm2, [proxy]) as decode,
    ):
        proxy.spoil("middle", "flip")
        counters = Counters(decode)
        got = answer(decode, ids, cache_salt="same")
        assert counters.outcomes() == {"failed": 1}
        assert counters["computed_tokens"] == len(ids) - 128 + 3
        assert got == answer(prefill, ids, cache_salt="same")


def test_a_stall_at_any_stage_falls_back(cairn, tiny_k31, want, prefill):
    with ExitStack() as stack:
        proxies = [stack.enter_context(Proxy(prefill)) for _ in STAGES]
        decode = stack.enter_context(decoder(cairn, tiny_k31, proxies, *HASTY))
        for proxy, stage in zip(proxies, STAGES, strict=True):
            wait_for(lambda proxy=proxy: "greeting" in proxy.recorded)
            proxy.spoil(stage, "stall")
        counters = Counters(decode)
        assert together(lambda proxy: answer(decode, IDS, proxy), proxies) == [want] * len(STAGES)
        assert all(proxy.has_struck.is_set() for proxy in proxies)
        assert counters.outcomes() == {"failed": len(STAGES)}
        assert decode.log().count("stalled for 2 s") == len(STAGES)
        wait_until_free(decode, prefill)


@pytest.mark.parametrize("stage", STAGES)
def test_a_client_that_leaves_frees_both_sides_and_spares_its_neighbour(want, prefill, proxy, decode, stage):
    warm_up(decode, proxy)
    proxy.spoil(stage, "stall")
    counters = Counters(decode)
    body = body_for(IDS if stage == "state" else LONG_IDS, cache_salt=fresh_salt())
    with closing(decode.send("POST", TEXT, body, via(proxy))) as client:
        assert proxy.has_struck.wait(TIMEOUT)
        assert answer(decode, IDS, prefill) == want
        with in_background(answer, decode, IDS, prefill) as neighbour:
            client.close()
            assert neighbour.result() == want
    wait_until_free(decode, prefill)
    assert counters.outcomes() == {"done": 2, "cancelled": 1}
    assert answer(decode, IDS, proxy) == want  # in the pages that it gave up, and the peer is not rested
    assert counters.outcomes() == {"done": 3, "cancelled": 1}


def test_a_slow_peer_is_waited_for(want, proxy, decode):
    warm_up(decode, proxy)
    proxy.spoil("state", "stall")
    counters = Counters(decode)
    with in_background(answer, decode, IDS, proxy) as got:
        assert proxy.has_struck.wait(TIMEOUT)
        proxy.is_released.set()
        assert got.result() == want
    assert counters.outcomes() == {"done": 1}


def test_keep_alives_carry_a_handover_through_the_queue_and_a_client_can_leave_it(cairn, tiny_k31, want):
    with (
        prefiller(cairn, tiny_k31, "--max-sequences", 1, "--max-queue", 3) as prefill,
        decoder(cairn, tiny_k31, [prefill], *HASTY) as decode,
        dial(prefill, raw_post(TEXT, ENDLESS)) as blocker,
    ):
        wait_for_metric(prefill, "cairn_sequences_running", lambda n: n == 1)
        here, there = Counters(decode), Counters(prefill)
        with in_background(answer, decode, IDS) as got:
            with closing(decode.send("POST", TEXT, body_for(OTHER_IDS))):
                wait_for_metric(prefill, "cairn_sequences_waiting", lambda n: n == 2)
                with closing(Caller(prefill, timeout_ms=2000).frames(order_of(IDS))) as frames:
                    assert [next(frames).kind for _ in range(5)] == [ALIVE] * 5  # longer than the timeout
                    assert answer(decode, IDS) == want
                    assert "status 429: the queue is full" in decode.log()
            wait_for_metric(prefill, "cairn_sequences_waiting", lambda n: n == 1)
            blocker.close()
            assert got.result() == want
        assert here.outcomes() == {"done": 1, "failed": 1, "cancelled": 1}
        wait_for(lambda: there.outcomes() == {"done": 1, "failed": 1, "cancelled": 2})


def test_a_decode_server_that_stops_reading_is_dropped_with_all_its_orders(cairn, tiny_k31, want):
    with (
        prefiller(cairn, tiny_k31, "--max-sequences", 2, *HASTY) as prefill,
        decoder(cairn, tiny_k31, [prefill]) as decode,
        ExitStack() as stack,
    ):
        caller, counters = Caller(prefill), Counters(prefill)
        for i in range(6):
            order = order_of(LONG_IDS, salt=bytes([i]))
            proof = f"Authorization: {caller.headers_for(order)['Authorization']}"
            stack.enter_context(dial(prefill, head(ROUTE, len(order), proof) + order, receive_buffer=4096))
        wait_for_metric(prefill, "cairn_sequences_waiting", lambda n: n == 4)
        assert answer(decode, IDS) == want
        wait_for(lambda: counters.outcomes() == {"done": 1, "failed": 6})
        assert counters["prompt_tokens"] == 2 * len(LONG_IDS) + len(IDS)  # the rest never had a seat
        assert "stopped reading" in prefill.log()
        wait_until_free(prefill)


def test_a_frozen_peer_costs_one_timeout_and_comes_back_by_itself(cairn, tiny_k31, want):
    with prefiller(cairn, tiny_k31) as prefill, decoder(cairn, tiny_k31, [prefill], *HASTY) as decode:
        assert answer(decode, IDS) == want
        prefill.process.send_signal(signal.SIGSTOP)
        assert answer(decode, IDS) == want
        wait_until_up(decode, prefill, False)
        busy = f'cairn_prefill_server_handovers{{url="{prefill.url}"}}'
        counters = Counters(decode)
        with closing(decode.send("POST", TEXT, body_for(LONG_IDS))):
            wait_for(lambda: decode.metrics()[busy] or counters.outcomes())
            assert decode.metrics()[busy] == 0
        prefill.process.send_signal(signal.SIGCONT)
        wait_until_up(decode, prefill)
        assert answer(decode, IDS) == want
        assert counters.outcomes() == {"failed": 1, "done": 1}


def test_the_decode_server_may_start_first_and_says_so_once(cairn, tiny_k31, want):
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with decoder(cairn, tiny_k31, [types.SimpleNamespace(url=f"http://127.0.0.1:{port}")]) as decode:
            counters = Counters(decode)
            assert [answer(decode, IDS) for _ in range(3)] == [want] * 3
            assert decode.log().count("cannot reach it") == 1
            with prefiller(cairn, tiny_k31, "--port", port) as prefill:
                decode.wait_for_log("takes handovers now")
                assert answer(decode, IDS) == want
                assert counters.outcomes() == {"failed": 3, "done": 1}
                wait_until_free(prefill)


def test_a_peer_that_has_gone_gives_way_to_another(cairn, tiny_k31, want, prefill):
    with prefiller(cairn, tiny_k31) as gone, decoder(cairn, tiny_k31, [gone, prefill]) as decode:
        answer(decode, IDS, gone)
        gone.process.terminate()
        gone.process.wait(TIMEOUT)
        counters = Counters(decode)
        assert answer(decode, IDS) == want
        assert counters.outcomes() == {"done": 1}
        assert answer(decode, IDS, gone) == want  # a choice is not overruled
        assert counters.outcomes() == {"done": 1, "failed": 1}


@pytest.mark.parametrize("how", ["killed", "cut by its drain"])
def test_a_prefill_server_that_ends_in_mid_handover_falls_back(cairn, tiny_k31, want, how):
    with (
        prefiller(cairn, tiny_k31, "--drain-timeout", 0) as prefill,
        decoder(cairn, tiny_k31, [prefill]) as decode,
        closing(decode.send("POST", TEXT, body_for(LONG_IDS))),
    ):
        counters = Counters(decode)
        wait_for(lambda: counters["handover_received_tokens"] > 0)
        prefill.process.send_signal(signal.SIGKILL if how == "killed" else signal.SIGTERM)
        wait_for(lambda: counters["computed_tokens"] > 0)
        assert counters.outcomes() == {"failed": 1}
        assert answer(decode, IDS) == want
        prefill.status = -signal.SIGKILL if how == "killed" else 0
        prefill.process.wait(TIMEOUT)


def test_a_drain_on_both_sides_lets_a_handover_finish(cairn, tiny_k31, want):
    long_drain = ["--drain-timeout", 1000]
    with (
        prefiller(cairn, tiny_k31, "--max-sequences", 1, *long_drain) as prefill,
        decoder(cairn, tiny_k31, [prefill], *long_drain) as decode,
        dial(prefill, raw_post(TEXT, ENDLESS)) as blocker,
    ):
        wait_for_metric(prefill, "cairn_sequences_running", lambda n: n == 1)
        with in_background(decode.post, TEXT, body_for(IDS, 4)) as got:
            wait_for_metric(prefill, "cairn_sequences_waiting", lambda n: n == 1)
            prefill.process.terminate()
            prefill.wait_for_log("draining")
            assert answer(decode, IDS) == want
            assert "status 503: the server is shutting down" in decode.log()
            decode.process.terminate()
            decode.wait_for_log("draining")
            blocker.close()
            assert answer_of(got.result()) == want
        assert (decode.process.wait(TIMEOUT), prefill.process.wait(TIMEOUT)) == (0, 0)
        assert "handover=done" in decode.log().splitlines()[-1]


def test_a_drain_that_cuts_a_request_cancels_its_prefill(cairn, tiny_k31, prefill):
    with decoder(cairn, tiny_k31, [prefill], "--drain-timeout", 0) as decode:
        counters = Counters(prefill)
        with closing(decode.send("POST", TEXT, body_for(LONG_IDS, cache_salt=fresh_salt()))) as client:
            wait_for(lambda: counters["handover_sent_tokens"] > 0)
            decode.process.terminate()
            assert client.getresponse().status == 503
        assert decode.process.wait(TIMEOUT) == 0
    wait_until_free(prefill)
    assert counters.outcomes() == {"cancelled": 1}
