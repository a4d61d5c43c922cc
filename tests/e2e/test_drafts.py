"""Drafts change nothing but the number of steps: not a reply, and not what it leaves in the cache."""

import pytest

from support.ascend import standin_env
from support.attachments import CHAT, noise_png
from support.completions import BYTE_IDS, assert_idle, body_for, cold, complete, random_ids, together
from support.handover import Counters, answer, decoder, prefiller, wait_until_free
from support.server import Server, wait_for
from support.text import says
from test_api_chat import CALL_FIXED, HI, HURRY
from test_layout_serving import EXACT, assert_near

MOST = 3
ALWAYS = ["--draft", MOST, "--draft-always"]
A, B = b"ab"
# A reply of two tokens in random order, so that any part of a draft may be right.
COIN = {"temperature": 10, "logit_bias": {str(A): 99, str(B): 99}}


def drafts(server):
    metrics = server.metrics()
    return [metrics[f'cairn_drafts_total{{accepted="{n}"}}'] for n in range(MOST + 1)]


def converse(server, seed, n_tokens=100):
    """A reply across pages; and then prompts that go on from its end and from its middle."""
    ids = random_ids(40, seed)
    reply = complete(server, ids, n_tokens, seed=seed, **COIN)
    onward = complete(server, [*ids, *reply.ids, 7], 3)
    assert onward.cached >= len(ids) + n_tokens - 2 * (MOST + 1)
    return [reply, onward, complete(server, [*ids, *reply.ids[:-9], 7], 3)]


@pytest.fixture(scope="module")
def drafting(cairn, tiny_k31):
    with Server(cairn, tiny_k31, *ALWAYS) as server:
        yield server
        assert_idle(server)


def test_every_acceptance_count_gives_the_plain_bits(drafting, tiny_server):
    before = drafts(drafting)
    assert converse(drafting, 1) == converse(tiny_server, 1)
    assert all(now > then for now, then in zip(drafts(drafting), before, strict=True))
    metrics = drafting.metrics()
    assert 0 < metrics["cairn_accepted_tokens_total"] < metrics["cairn_drafted_tokens_total"]


@pytest.mark.parametrize("layout", ["--tp 2 --cp 2 --pp 2", "--dp 2 --ep 2"])
def test_on_several_ranks(cairn, tiny_k31, layout):
    def run(*flags):
        with Server(cairn, tiny_k31, *layout.split(), *flags) as server:
            results = together(lambda seed: converse(server, seed, 70), [1, 2, 3])
            assert not flags or all(drafts(server))
            assert_idle(server)
            return results

    assert run(*ALWAYS) == run()


@pytest.mark.cpu_only("it chooses its devices")
@pytest.mark.parametrize("layout", ["", "--tp 2 --pp 2"])
def test_on_the_ascend_stand_in(cairn, tiny_k31, layout):
    with Server(cairn, tiny_k31, *EXACT) as server:
        plain = converse(server, 1)
    flags = ["--device", "ascend", *EXACT, *ALWAYS, *layout.split()]
    with Server(cairn, tiny_k31, *flags, env=standin_env()) as server:
        for got, want in zip(converse(server, 1), plain, strict=True):
            assert_near(got, want)
        assert all(drafts(server))


def test_a_reply_may_end_anywhere_in_a_draft(drafting, tiny_server):
    def run(server, n):
        """The stop string is found after n tokens, which drafts had right."""
        ids = [*random_ids(20, n), *[A] * 4]
        body = body_for(ids, 30, logit_bias={str(A): 99}, stop="a" * n)
        [choice] = server.post("/v1/completions", body)["choices"]
        assert choice["finish_reason"] == "stop"
        return choice, complete(server, [*ids, *[A] * n, B], 2), cold(server, ids, n, logit_bias={str(A): 99})

    for n in range(2, 2 * MOST + 4):
        assert run(drafting, n) == run(tiny_server, n)


def test_penalties_and_grammars_see_only_accepted_tokens(drafting, tiny_server):
    def run(server):
        body = {"messages": HI, "max_tokens": 300, "logit_bias": HURRY, "seed": 1, **CALL_FIXED}
        reply = server.post("/v1/chat/completions", body | {"return_token_ids": True})
        return reply["choices"][0]["token_ids"], cold(server, [1], 60, seed=2, frequency_penalty=2, **COIN)

    assert run(drafting) == run(tiny_server)


def test_after_a_picture(drafting, tiny_server):
    def run(server):
        """The second turn finds the first, picture and reply, in the cache."""
        messages = [says("user", [CHAT.text("abab"), CHAT.image(noise_png(140, 84, 1)), CHAT.text("abba")])]
        body = {"max_tokens": 80, "logprobs": True, "seed": 1, "reasoning_effort": "none", **COIN}
        first = server.post("/v1/chat/completions", body | {"messages": messages})
        messages += [first["choices"][0]["message"], says("user", "baab")]
        second = server.post("/v1/chat/completions", body | {"messages": messages})
        assert second["usage"]["prompt_tokens_details"]["cached_tokens"] > first["usage"]["prompt_tokens"]
        return first["choices"], second["choices"]

    before = drafts(drafting)
    assert run(drafting) == run(tiny_server)
    assert all(now > then for now, then in zip(drafts(drafting), before, strict=True))


def test_after_a_handover(cairn, tiny_k31):
    ids = [*random_ids(200, "handover"), *[A, B] * 4]
    with prefiller(cairn, tiny_k31) as prefill, decoder(cairn, tiny_k31, [prefill], *ALWAYS) as decode:
        counters = Counters(decode)
        got, want = (answer(server, ids, max_tokens=80, seed=1, **COIN) for server in (decode, prefill))
        assert got == want
        assert counters.outcomes() == {"done": 1}
        assert all(drafts(decode))
        wait_until_free(decode, prefill)


def test_on_a_tiny_pool_and_from_the_disk(cairn, tiny_k31, tiny_server, tmp_path):
    prompts = [random_ids(n, n) for n in (60, 61, 62)]
    flags = [*ALWAYS, "--cache-tokens", 384, "--max-sequences", 2, "--cache-dir", tmp_path]
    with Server(cairn, tiny_k31, *flags) as server:
        replies = together(lambda ids: complete(server, ids, 200, seed=1, **COIN), prompts)
        assert server.metrics()["cairn_preemptions_total"] > 0
        assert all(drafts(server))
        assert_idle(server)
    with Server(cairn, tiny_k31, *flags) as server:
        for ids, reply in zip(prompts, replies, strict=True):
            assert reply == cold(tiny_server, ids, 200, seed=1, **COIN)
            onward = complete(server, [*ids, *reply.ids], 2)
            assert onward.cached > len(ids) + 190
            assert onward == cold(tiny_server, [*ids, *reply.ids], 2)


def test_a_client_may_leave_during_a_draft(drafting):
    stream = drafting.stream("/v1/completions", body_for([1], 100_000, stream=True, **COIN))
    next(stream)
    before = sum(drafts(drafting))
    wait_for(lambda: sum(drafts(drafting)) > before + 10)
    stream.close()
    wait_for(lambda: drafting.metrics()["cairn_sequences_running"] == 0)
    assert_idle(drafting)


def test_smollm2_copies_in_fewer_steps(cairn, smollm2, smol_server):
    passage = [BYTE_IDS + 7 * id for id in random_ids(40, "passage")]
    ids = [*passage, *passage, *passage[:5]]
    with Server(cairn, smollm2, *ALWAYS) as server:
        assert cold(server, ids, 30) == cold(smol_server, ids, 30)
        metrics = server.metrics()
    assert metrics["cairn_generated_tokens_total"] == 30
    assert metrics["cairn_steps_total"] == 30 - metrics["cairn_accepted_tokens_total"] < 15


def test_run_takes_the_flags(cairn, tiny_k31):
    words = ["run", tiny_k31, "abababab", "--raw", "--max-tokens", 40, "--temperature", 0]
    assert cairn.json(*words, "--draft", 8) == cairn.json(*words)
    assert "--draft" in cairn(*words, "--draft", 33, status=2).stderr
    assert "needs --draft" in cairn(*words, "--draft-always", status=2).stderr
