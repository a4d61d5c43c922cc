"""Requests among others: the same bits, on ample pools and on tiny ones."""

import re
from pathlib import Path

import pytest

from support.completions import (
    assert_idle,
    body_for,
    changed_copy,
    cold,
    complete,
    computed,
    random_ids,
    together,
)
from support.server import Server, wait_for

BF16_NAN = 0x7FC0


@pytest.fixture(params=["tiny_server", "smol_server"])
def server(request):
    return request.getfixturevalue(request.param)


def test_logprobs_are_the_same_alone_and_among_16_others(server):
    prompts = [random_ids(n, n) for n in (1, 2, 3, 4, 5, 17, 31, 40, 63, 64, 65, 70, 90, 127, 128, 129, 200)]
    alone = [cold(server, ids, 12 + len(ids) % 7) for ids in prompts]
    before = server.metrics()["cairn_steps_total"]
    assert together(lambda ids: cold(server, ids, 12 + len(ids) % 7), prompts) == alone
    assert server.metrics()["cairn_steps_total"] - before < 12 * len(prompts)  # so they did share steps


def test_identical_requests_give_one_answer_from_one_prefill(server):
    ids = random_ids(300, "identical")
    expected, before = cold(server, ids), computed(server)
    assert together(lambda _: complete(server, ids), range(8)) == [expected] * 8
    assert computed(server) - before == len(ids) - 1 + 8 * 8


def test_a_seeded_sample_does_not_depend_on_its_neighbours(tiny_server):
    def sample(seed):
        return cold(tiny_server, random_ids(30, 0), 30, temperature=1, seed=seed, frequency_penalty=0.5)

    alone = [sample(seed) for seed in range(6)]
    assert together(sample, range(6)) == alone
    assert alone[0] != alone[1]


@pytest.mark.parametrize("snapshots", ["1K", "2M"])
def test_on_a_tiny_pool_every_request_gets_its_solo_reply(cairn, tiny_k31, tiny_server, snapshots):
    """Two that each grow past half of the pages, one that nearly fills them, a scored one, and short ones."""
    cases = [(200, 150), (190, 150), (480, 30), (1, 70), (2, 9), (5, 9), (130, 100), (64, 64)]

    def run(function, server, case):
        return function(server, random_ids(case[0], case), case[1], echo=case[0] == 130)

    alone = [run(cold, tiny_server, case) for case in cases]
    flags = ["--cache-tokens", 512, "--max-sequences", 3, "--snapshot-memory", snapshots, "--chunk", 33]
    with Server(cairn, tiny_k31, *flags) as server:
        assert together(lambda case: run(complete, server, case), cases) == alone
        pair = server.post("/v1/completions", body_for([random_ids(n, (n, 150)) for n in (200, 190)], 150))
        assert [choice["token_ids"] for choice in pair["choices"]] == [result.ids for result in alone[:2]]
        assert server.metrics()["cairn_preemptions_total"] > 0
        refusal = server.post("/v1/completions", body_for(random_ids(513, 0)), status=400)
        assert refusal["error"]["code"] == "context_length_exceeded"
        assert_idle(server)


def test_a_nan_fails_only_its_own_request_and_its_slot_is_harmless(cairn, tiny_k31, tiny_server, tmp_path):
    def poison(embeddings):
        embeddings.view("uint16")[255] = BF16_NAN

    model = changed_copy(tiny_k31, tmp_path / "model", "embed_tokens.weight", poison)
    bad = [*random_ids(70, 1), 255, *random_ids(150, 2)]
    good = [random_ids(n, n) for n in (1, 2, 3, 4, 5, 70)] + [bad[:70]]
    ban = {"logit_bias": {"255": -100}}
    expected = [cold(tiny_server, ids, **ban) for ids in good]

    def ask(ids):
        if ids is not bad:
            return complete(server, ids, **ban)
        return "NaN" in server.post("/v1/completions", body_for(ids), status=500)["error"]["message"]

    # So few pages and slots that each is used again.
    with Server(
        cairn, model, "--cache-tokens", 256, "--max-sequences", 2, "--snapshot-memory", "1K", "--chunk", 40
    ) as server:
        for ids, result in zip(good, expected, strict=True):
            assert ask(bad)
            assert ask(ids) == result
        assert together(ask, [bad, *good, bad]) == [True, *expected, True]
        assert_idle(server)


def test_streams_and_short_requests_go_on_during_a_long_prefill(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--chunk", 64) as server:
        stream = server.stream("/v1/completions", body_for([1], 100_000, stream=True))
        next(stream)
        long = server.send("POST", "/v1/completions", body_for(random_ids(200_000, 0)))
        wait_for(lambda: server.metrics()["cairn_sequences_running"] == 2)
        before = server.metrics()
        assert len(complete(server, random_ids(20, 1), 50).ids) == 50
        after = server.metrics()
        grown = {name: after[name] - before.get(name, 0) for name in after}
        assert after["cairn_sequences_running"] == 2
        # The stream had a token in every step, and the long prompt had rows as well.
        assert grown["cairn_generated_tokens_total"] == grown["cairn_steps_total"] + 50
        assert grown["cairn_computed_tokens_total"] > 10 * grown["cairn_steps_total"]
        long.close()
        stream.close()
        wait_for(lambda: server.metrics()["cairn_sequences_running"] == 0)
        assert_idle(server)


def peak_memory(server):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


@pytest.mark.cpu_only("--memory bounds the process")
def test_with_every_cache_full_memory_stays_within_the_budget(cairn, tiny_k31, tmp_path):
    limit = 200 << 20
    with Server(cairn, tiny_k31, "--memory", limit, "--max-context", 4096, "--cache-dir", tmp_path) as server:
        limits = server.metrics()
        n_seats, n_tokens = int(limits["cairn_sequences_limit"]), int(limits["cairn_cache_limit_tokens"])
        for wave in range(3):
            prompts = [random_ids(n_tokens // 2 // n_seats, (wave, i)) for i in range(n_seats)]
            server.post("/v1/completions", body_for(prompts, 70, logprobs=None))
        metrics = server.metrics()
        assert metrics['cairn_cache_tokens{state="cached"}'] > 0.95 * n_tokens
        assert metrics['cairn_state_slots{state="cached"}'] >= limits["cairn_state_slots_limit"] - n_seats
        assert peak_memory(server) <= limit

        before = metrics["cairn_steps_total"]
        server.post("/v1/completions", body_for([[i] for i in range(n_seats)], 20))
        assert server.metrics()["cairn_steps_total"] - before == 20  # all that it advertises ran at once
