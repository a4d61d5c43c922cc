"""The prefix cache in memory: a hit changes no bit, and saves what it says."""

import random

import pytest

from support.completions import body_for, cold, complete, computed, random_ids
from support.server import Server, wait_for


@pytest.fixture(params=["tiny_server", "smol_server"])
def server(request):
    return request.getfixturevalue(request.param)


def warm(server, ids):
    """Also checks `cached_tokens` against the rows that went through the model."""
    before = computed(server)
    result = complete(server, ids, 3)
    assert computed(server) - before == len(ids) - result.cached + 2
    assert result == cold(server, ids, 3)
    return result


@pytest.mark.parametrize("length", [63, 64, 65, 66, 127, 128, 129])
def test_warm_equals_cold_around_page_edges(server, length):
    ids = random_ids(length, f"edge {length}")
    reply = warm(server, ids).ids
    assert warm(server, ids).cached == length - 1
    assert warm(server, ids + reply + [7]).cached == length + 2
    warm(server, ids[:-1])
    warm(server, ids[: length // 2])
    middle = length - 20
    assert warm(server, [*ids[:middle], ids[middle] ^ 1, *ids[middle + 1 :]]).cached <= middle


def test_a_shared_start_is_reused_though_the_endings_differ(tiny_server):
    start = random_ids(1400, "shared")
    hits = [warm(tiny_server, [*start, i, *random_ids(100, i)]).cached for i in range(3)]
    assert hits[1] > 1400 - 512
    assert hits[2] == 1400


def test_a_fork_keeps_its_index_keys_after_the_pages_are_reused(cairn, tiny_k31, tiny_server):
    ids = random_ids(100, "fork")
    with Server(cairn, tiny_k31, "--cache-tokens", 320, "--max-sequences", 1) as server:
        complete(server, ids)
        fork = [*ids[:99], 255, *random_ids(20, 1)]
        assert complete(server, fork).cached == 99  # its second page is a copy
        complete(server, random_ids(200, 2))  # takes all the others
        result = complete(server, fork)
    assert result.cached == len(fork) - 1
    assert result == cold(tiny_server, fork)


def test_salts_keep_tenants_apart(server):
    ids = random_ids(80, "salts")
    hits = [complete(server, ids, 1, cache_salt=salt).cached for salt in ("a", "b", None, "a")]
    assert hits == [0, 0, 0, 79]


def test_a_retry_goes_on_from_the_chunks_that_were_finished(cairn, tiny_k31):
    ids = random_ids(100_000, "retry")
    with Server(cairn, tiny_k31) as server:
        connection = server.send("POST", "/v1/completions", body_for(ids))
        wait_for(lambda: computed(server) >= 1000)
        connection.close()
        wait_for(lambda: server.metrics()["cairn_sequences_running"] == 0)
        done = int(computed(server))
        assert done < len(ids)
        assert complete(server, ids[: done + 10]).cached == done


def words(generator, n_bytes):
    return "".join(generator.choice("abcdefgh ") for _ in range(n_bytes))


def common_length(a, b):
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


@pytest.mark.parametrize("treatment", ["kept", "edited", "replaced", "dropped"])
@pytest.mark.parametrize("effort", ["none", "low"])
@pytest.mark.slow_on_standin
def test_ten_agent_turns_each_cost_their_new_tokens(tiny_server, treatment, effort):
    generator = random.Random(treatment + effort)
    messages = [{"role": "system", "content": words(generator, 4000)}]
    letters = {str(i): 60 for i in tiny_server.post("/tokenize", {"prompt": "abcdefgh"})["tokens"]}
    known = []  # the last prompt and its reply
    for turn in range(10):
        messages.append({"role": "user", "content": words(generator, generator.randrange(1, 200))})
        body = {"messages": messages, "reasoning_effort": effort}
        ids = tiny_server.post("/tokenize", body)["tokens"]
        before = computed(tiny_server)
        fields = {"max_tokens": 150, "seed": turn, "logit_bias": letters, "return_token_ids": True}
        reply = tiny_server.post("/v1/chat/completions", body | fields)
        recomputed = computed(tiny_server) - before - (reply["usage"]["completion_tokens"] - 1)
        assert recomputed == len(ids) - reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert recomputed <= len(ids) - common_length(ids, known) + 64
        assert turn == 0 or recomputed < 600

        known = ids + reply["choices"][0]["token_ids"]
        message = reply["choices"][0]["message"]
        channel = "content" if effort == "none" else "reasoning_content"
        if treatment in ("edited", "replaced"):
            message[channel] = message[channel][: 100 if treatment == "edited" else 0] + "EDIT"
        if treatment != "dropped":
            messages.append(message)
