"""The server's features under layouts of every kind."""

import json
import re

import numpy as np
import pytest

from accuracy import TINY_K31
from support.completions import assert_idle, body_for, cold, complete, computed, random_ids, together
from support.pictures import GOLDEN, PICTURE, ask, first_logprobs
from support.ranks import about
from support.server import Server, wait_for
from support.tiny_models import k31, kda, mla
from support.vlm_cases import png, scene
from test_api_chat import CALL_FIXED, HI, HURRY
from test_layouts import ALL_FIVE, IDS

EXACT = ["--precision", "exact"]
PAGE = 64


def serve(cairn, layout, *flags, model=TINY_K31):
    return Server(cairn, model, *EXACT, *layout.split(), *flags)


@pytest.fixture(scope="module", params=["--tp 3 --cp 3", "--pp 3", "--dp 2 --ep 2", ALL_FIVE])
def server(cairn, request):
    with serve(cairn, request.param, "--max-sequences", 4, "--chunk", 100) as s:
        yield s
        assert_idle(s)


def by_rank(server, name, state=None):
    labels = f',state="{state}"' if state else ""
    pattern = re.compile(rf'cairn_rank_{name}{{rank="\d+"{labels}}}')
    return [value for key, value in server.metrics().items() if pattern.fullmatch(key)]


def assert_near(got, want):
    assert got.ids == want.ids
    np.testing.assert_allclose(
        got.logprobs["token_logprobs"], want.logprobs["token_logprobs"], rtol=0, atol=1e-3
    )


def test_a_batch_gives_each_request_its_own_bits(server):
    prompts = [random_ids(n, n) for n in (1, 2, 63, 64, 65, 130, 200, 5, 40, 300, 17, 90)]
    alone = [cold(server, ids, 6) for ids in prompts]
    assert together(lambda ids: cold(server, ids, 6), prompts) == alone


def test_a_conversation_finds_its_cache_among_others(server):
    def converse(seed):
        ids = random_ids(250, seed)
        for _ in range(3):
            result = complete(server, ids, 4)
            known, ids = len(ids) + 3, [*ids, *result.ids, *random_ids(45, len(ids))]
        last = complete(server, ids, 4)
        return known, last, ids

    for known, last, ids in together(converse, ["x", "y", "z"]):
        assert last.cached == known
        assert last == cold(server, ids, 4)


def test_choices_that_fork_inside_a_page_share_one_prefill(server):
    ids = random_ids(2 * PAGE + 290, "fork")
    before = computed(server)
    reply = server.post("/v1/completions", body_for(ids, 4, n=3))
    assert computed(server) - before < len(ids) + PAGE
    assert [choice["logprobs"] for choice in reply["choices"]] == [cold(server, ids, 4).logprobs] * 3


def test_pictures(server):
    reply = ask(server, PICTURE.read_bytes(), GOLDEN["text"], max_tokens=8)
    assert reply["choices"][0]["token_ids"] == GOLDEN["greedy"]
    got = first_logprobs(reply)
    assert [got[i] for i in GOLDEN["first_top_ids"]] == pytest.approx(GOLDEN["first_top_logprobs"], abs=1e-3)
    files = [png(scene(*size)) for size in [(30, 30), (200, 90), (90, 200), (333, 257)]]
    alone = [ask(server, file, "Same?", cache_salt="alone")["choices"] for file in files]
    assert together(lambda file: ask(server, file, "Same?")["choices"], files) == alone


def test_a_tool_call(server):
    body = {"messages": HI, "max_tokens": 300, "logit_bias": HURRY, "seed": 1, **CALL_FIXED}
    [call] = server.post("/v1/chat/completions", body)["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"])["sizes"] == [1, 2]


def test_clients_that_leave_disturb_nobody(server):
    ids = random_ids(150, "stays")
    want = cold(server, ids, 20)
    streams = [
        server.stream("/v1/completions", body_for(random_ids(9, n), 100_000, stream=True)) for n in range(2)
    ]
    for stream in streams:
        next(stream)
    before = computed(server)
    long = server.send("POST", "/v1/completions", body_for(random_ids(50_000, "leaves")))
    wait_for(lambda: server.metrics()["cairn_sequences_running"] == 3 and computed(server) > before + 200)
    long.close()
    streams[0].close()
    assert cold(server, ids, 20) == want
    streams[1].close()
    wait_for(lambda: server.metrics()["cairn_sequences_running"] == 0)


def test_every_rank_has_its_metrics(server):
    complete(server, random_ids(400, "metrics"))
    assert (
        server.metrics()["cairn_request_memory_limit_bytes"]
        < server.metrics()["cairn_memory_limit_bytes"] / 4
    )
    layout = dict(zip(server.flags[::2], server.flags[1::2], strict=True))
    n_ranks = np.prod([int(layout.get(flag, 1)) for flag in ("--tp", "--pp", "--dp")])
    for name in ("memory_bytes", "weight_bytes", "cache_limit_tokens"):
        assert [value > 0 for value in by_rank(server, name)] == [True] * n_ranks
    assert sum(by_rank(server, "cache_bytes", "cached")) >= 400 * 3 * (64 + 16 + 32) * 4


@pytest.mark.parametrize("layout", ["--pp 3", "--tp 2 --cp 2 --pp 2"])
def test_on_a_tiny_pool_every_request_ends_with_its_own_reply(cairn, layout):
    with serve(cairn, layout, "--cache-tokens", 512, "--max-sequences", 4) as s:
        prompts = [random_ids(50, n) for n in range(4)]
        alone = [cold(s, ids, 220) for ids in prompts]
        assert together(lambda ids: cold(s, ids, 220), prompts) == alone
        assert s.metrics()["cairn_preemptions_total"] > 0
        assert_idle(s)


def test_each_data_group_has_its_own_seats(cairn):
    """A third request takes whichever is free first, and meanwhile one group's steps are empty."""
    with serve(cairn, "--dp 2", "--max-sequences", 1) as s:
        streams = [s.stream("/v1/completions", body_for([n], 100_000, stream=True)) for n in range(2)]
        for stream in streams:
            next(stream)
        assert [s.metrics()[f'cairn_group_sequences_running{{group="{n}"}}'] for n in range(2)] == [1, 1]
        for leaving in (1, 0):
            waiting = s.send("POST", "/v1/completions", body_for([7, leaving], 3))
            wait_for(lambda: s.metrics()["cairn_sequences_waiting"] == 1)
            streams[leaving].close()
            assert waiting.getresponse().status == 200
            streams[leaving] = s.stream("/v1/completions", body_for([9 + leaving], 100_000, stream=True))
            next(streams[leaving])
        for stream in streams:
            stream.close()


@pytest.mark.parametrize("scarce", [["--max-sequences", 1], ["--max-sequences", 2, "--cache-tokens", 3400]])
def test_a_request_does_not_wait_for_ever_at_its_prefix_while_a_group_is_idle(cairn, scarce):
    shared = random_ids(1600, "shared")
    with serve(cairn, "--dp 2", *scarce) as s:
        complete(s, shared, 1)
        stream = s.stream("/v1/completions", body_for([*shared, *random_ids(300, 1)], 1400, stream=True))
        next(stream)
        assert len(complete(s, [*shared, *random_ids(1700, 2)], 1).ids) == 1
        assert s.metrics()["cairn_sequences_running"] == 1
        stream.close()


@pytest.mark.parametrize("name", ["tiny_k31", "smollm2"])
def test_the_disk_cache_passes_from_any_layout_to_any_other(cairn, request, tmp_path, name):
    """Each server reads what the one before it wrote, and adds to it."""
    model = request.getfixturevalue(name)
    layouts = ["--tp 3", "--tp 2 --cp 2 --pp 2 --dp 2", "", "--tp 4 --cp 2", "--pp 2"]
    lengths = [270, 300, 320, 350, 390]
    with serve(cairn, "", model=model) as plain:
        wanted = [complete(plain, IDS[:n], 1) for n in lengths]
    for layout, n_stored, n, want in zip(layouts, [0, *lengths], lengths, wanted, strict=False):
        with serve(cairn, layout, "--cache-dir", tmp_path, model=model) as s:
            got = complete(s, IDS[:n], 1)
            assert n_stored - (PAGE if name == "smollm2" else 0) <= got.cached <= n_stored
            assert s.metrics()["cairn_disk_cached_tokens_total"] == got.cached
            assert_near(got, want)


def test_what_is_evicted_comes_back_from_the_disk_with_the_same_bits(cairn, tmp_path):
    with serve(cairn, ALL_FIVE, "--cache-dir", tmp_path, "--cache-tokens", 512, "--max-sequences", 2) as s:
        prompts = [random_ids(300, n) for n in range(6)]
        first = together(lambda ids: complete(s, ids, 3), prompts)
        again = together(lambda ids: complete(s, ids, 3), prompts)
        assert again == first
        assert all(result.cached == 299 for result in again)
        assert s.metrics()["cairn_disk_cached_tokens_total"] > 600
        assert s.metrics()["cairn_disk_cache_errors_total"] == 0


def rank_pids(server):
    return [
        int(match[1]) for key in server.metrics() if (match := re.match(r'cairn_rank_info.*pid="(\d+)"', key))
    ]


@pytest.mark.parametrize("layout", ["--tp 2", "--pp 2"])
def test_a_rank_reads_only_its_part_of_the_checkpoint(cairn, smollm2, layout):
    """Both ends of a pipeline need the embedding, which is a fifth of this model."""
    size = (smollm2 / "model.safetensors").stat().st_size
    with serve(cairn, layout, model=smollm2) as s:
        read = [int(re.search(r"rchar: (\d+)", about(pid, "io"))[1]) for pid in rank_pids(s)]
        assert read == pytest.approx(by_rank(s, "weight_bytes"), rel=0.04)
        assert [size * 0.45 < n < size * 0.63 for n in read] == [True, True]


@pytest.mark.cpu_only("--memory bounds the process")
def test_cp_serves_a_context_that_one_rank_cannot_hold(cairn, tmp_path):
    """A narrow model with a wide cache: 32 KB a token."""
    changes = mla(4, 8, 8, 8) | kda(4, 8, 4) | {"kv_lora_rank": 8000, "max_position_embeddings": 100_000}
    k31(changes).write(tmp_path)
    flags = ["--memory", "256M", "--chunk", 16, "--max-sequences", 2, "--request-memory", "16M", "--json"]
    contexts = []
    for layout in ("", "--tp 4"):
        with serve(cairn, layout, *flags, model=tmp_path) as s:
            contexts.append(json.loads(s.announcement)["context_tokens"])
    ids = [n % 100 for n in random_ids(max(contexts) + 200, "long")]
    assert len(ids) * 32_000 > 50e6
    with serve(cairn, "", *flags, model=tmp_path) as s:
        assert "context" in s.post("/v1/completions", body_for(ids), 400)["error"]["message"]
    with serve(cairn, "--tp 4 --cp 4", *flags, model=tmp_path) as s:
        assert json.loads(s.announcement)["context_tokens"] > 3.5 * contexts[1]
        for n_sequences, prompt in enumerate([ids, ids[5:300]], 1):
            assert len(complete(s, prompt, 2).ids) == 2
            used = by_rank(s, "cache_tokens", "cached")
            assert sum(used) >= len(ids)
            assert max(used) - min(used) <= n_sequences * PAGE
        peaks = [int(re.search(r"VmHWM:\s+(\d+)", about(pid, "status"))[1]) << 10 for pid in rank_pids(s)]
        assert max(peaks) < 256 << 20
