"""Prefill apart from decode, when all goes well: the answer is one server's, and the work is the other's."""

import json
import shutil
from contextlib import ExitStack

import pytest

from support.ascend import standin_env
from support.attachments import CHAT as PARTS
from support.attachments import PROTOCOLS, noise_png
from support.completions import body_for, complete, random_ids, together
from support.handover import (
    EXACT,
    PARCEL,
    START,
    Caller,
    Counters,
    answer,
    answer_of,
    decoder,
    fresh_salt,
    order_of,
    prefiller,
    via,
    wait_until_free,
)
from support.pdfs import Page, make_pdf
from support.scoring import TOLERANCE
from support.server import Server, wait_for
from support.text import declare, says
from support.traffic import CHAT, TEXT, error_of, wait_for_metric

LAYOUTS = {
    "tiny_k31": [
        "",
        "--tp 2",
        "--tp 3",
        "--pp 2",
        "--tp 2 --cp 2",
        "--dp 2 --ep 2",
        "--tp 2 --pp 2 --dp 2 --ep 2 --cp 2",
    ],
    "smollm2": ["", "--tp 2", "--pp 2", "--tp 2 --cp 2", "--tp 4"],
}


@pytest.fixture(scope="module")
def plain(cairn, tiny_k31):
    with Server(cairn, tiny_k31, *EXACT) as server:
        yield server


@pytest.fixture(scope="module")
def prefill(cairn, tiny_k31):
    with prefiller(cairn, tiny_k31) as server:
        yield server


@pytest.fixture(scope="module")
def decode(cairn, tiny_k31, prefill):
    with decoder(cairn, tiny_k31, [prefill]) as server:
        yield server
        wait_until_free(server, prefill)
        assert "warning" not in server.log()


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.slow_on_standin
def test_every_pairing_of_layouts_gives_one_servers_answer(cairn, request, name):
    model, layouts = request.getfixturevalue(name), LAYOUTS[name]
    ids = random_ids(300, "pairings")  # two whole pages on each --cp rank, and a part of another
    small = ["--max-context", 1024, "--max-sequences", 2]
    with Server(cairn, model, *EXACT, *small) as plain:
        want = answer(plain, ids)
    with ExitStack() as stack:
        peers = {x: stack.enter_context(prefiller(cairn, model, *small, *x.split())) for x in layouts}
        for layout in layouts:
            with decoder(cairn, model, peers.values(), *small, *layout.split()) as decode:
                for peer_layout, peer in peers.items():
                    pairing = f"from [{peer_layout}] to [{layout}]"
                    here, there = Counters(decode), Counters(peer)
                    got = answer(decode, ids, peer, cache_salt=peer.url)
                    assert here.outcomes() == {"done": 1}, pairing
                    assert here["computed_tokens"] == len(got.ids), pairing
                    assert here["handover_received_tokens"] == len(ids) - 1, pairing
                    wait_for(lambda there=there: there["handover_sent_tokens"] == len(ids) - 1)
                    assert got.ids == want.ids, pairing
                    for ours, theirs in zip(*(x.logprobs["top_logprobs"] for x in (got, want)), strict=True):
                        assert ours == pytest.approx(theirs, abs=TOLERANCE), pairing
                    assert got == want or layout or peer_layout
        wait_until_free(*peers.values())


@pytest.mark.parametrize("length", [33, 63, 64, 65, 66, 128, 129, 130, 1500])
def test_lengths_around_page_edges_give_the_same_bits(plain, prefill, decode, length):
    ids = random_ids(length, length)
    here, there = Counters(decode), Counters(prefill)
    assert answer(decode, ids) == answer(plain, ids)
    assert (here["computed_tokens"], there["computed_tokens"]) == (4, length - 1)
    wait_for(lambda: there.outcomes() == {"done": 1})
    assert here["handover_received_bytes"] == there["handover_sent_bytes"] > 0
    assert "handover=done" in decode.log().splitlines()[-1]


@pytest.mark.cpu_only("an NPU's 16-bit sums depend on the batch")
def test_the_default_precision_gives_the_same_bits_too(cairn, tiny_k31, tiny_server):
    ids, fast = random_ids(200, "fast"), ["--precision", "fast"]
    with prefiller(cairn, tiny_k31, *fast) as prefill, decoder(cairn, tiny_k31, [prefill], *fast) as decode:
        counters = Counters(decode)
        assert answer(decode, ids) == answer(tiny_server, ids)
        assert counters.outcomes() == {"done": 1}
        assert answer(prefill, ids) == answer(tiny_server, ids)  # it takes ordinary requests too


@pytest.mark.parametrize(("there", "here"), [("ascend", "cpu"), ("cpu", "ascend")])
def test_an_npu_and_a_cpu_hand_over_to_each_other(cairn, tiny_k31, plain, there, here):
    ids, env = random_ids(200, "devices"), standin_env()
    with (
        prefiller(cairn, tiny_k31, "--device", there, env=env) as prefill,
        decoder(cairn, tiny_k31, [prefill], "--device", here, env=env) as decode,
    ):
        counters = Counters(decode)
        got, want = answer(decode, ids), answer(plain, ids)
        assert (counters.outcomes(), counters["computed_tokens"]) == ({"done": 1}, 4)
    assert got.ids == want.ids
    assert got.logprobs["token_logprobs"] == pytest.approx(want.logprobs["token_logprobs"], abs=TOLERANCE)


def test_short_and_scored_prompts_stay_here(plain, decode):
    counters = Counters(decode)
    for ids, fields in [(random_ids(31, 1), {}), (random_ids(100, 2), {"echo": True})]:
        assert answer(decode, ids, **fields) == answer(plain, ids, **fields)
    assert not counters.outcomes()


def test_a_later_turn_moves_only_the_pages_that_are_missing(plain, prefill, decode):
    salt, ids = fresh_salt(), random_ids(400, "turns")
    first = complete(decode, ids, cache_salt=salt)
    assert first.cached == 0
    later = ids + first.ids + random_ids(100, "more")
    here, there = Counters(decode), Counters(prefill)
    second = complete(decode, later, cache_salt=salt)
    assert second == complete(plain, later)
    assert here["handover_received_tokens"] == len(later) - 1 - 384
    assert here["computed_tokens"] == 8
    assert there["computed_tokens"] == len(later) - len(ids)
    assert len(ids) - 1 <= second.cached <= len(ids) + 7

    here = Counters(decode)
    assert complete(decode, later, cache_salt=salt) == second
    assert not here.outcomes()


def test_what_the_prefill_server_had_cached_is_reported_within_its_salt(prefill, decode):
    salt, ids = fresh_salt(), random_ids(300, "cached there")
    complete(prefill, ids[:200], 1, cache_salt=salt)
    assert complete(decode, ids, cache_salt=salt + "other").cached == 0
    there = Counters(prefill)
    assert complete(decode, ids, cache_salt=salt).cached == 200
    assert there["computed_tokens"] == 99


def test_choices_share_one_handover_and_prompts_each_have_theirs(plain, decode):
    prompts = [random_ids(150, i) for i in range(3)]
    body = body_for(prompts, 4, n=4, temperature=1, seed=5, cache_salt=fresh_salt())
    counters = Counters(decode)
    assert decode.post(TEXT, body)["choices"] == plain.post(TEXT, body)["choices"]
    assert counters.outcomes() == {"done": 3}
    assert counters["computed_tokens"] == 3 * 4 * 4


@pytest.mark.slow_on_standin
def test_more_at_once_than_there_are_seats_all_pass(plain, prefill, decode):
    prompts = [random_ids(130 + i, i) for i in range(40)]
    counters = Counters(decode)
    got = together(lambda ids: answer(decode, ids), prompts)
    assert counters.outcomes() == {"done": 40}
    assert got == together(lambda ids: answer(plain, ids), prompts)
    wait_until_free(decode, prefill)


def test_readers_that_pause_hold_no_more_than_the_memory_for_parcels(cairn, tmp_path):
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 256}
    config |= {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 8, "rms_norm_eps": 1e-5}
    config |= {"num_attention_heads": 32, "head_dim": 128, "max_position_embeddings": 512}
    (tmp_path / "config.json").write_text(json.dumps(config))  # a page is 16 MiB
    ids = random_ids(257, "wide")
    with prefiller(cairn, tmp_path, "--random-weights") as prefill:
        complete(prefill, ids, 1)
        readers = [Caller(prefill).frames(order_of(ids)) for _ in range(5)]
        assert all(any(frame.kind == START for frame in frames) for frames in readers)
        wait_for_metric(prefill, "cairn_handover_sent_tokens_total", lambda n: n >= 2 * 64)
        metrics = prefill.metrics()
        assert 0 < metrics["cairn_handover_memory_bytes"] <= metrics["cairn_handover_memory_limit_bytes"]
        assert metrics["cairn_handover_sent_tokens_total"] == 2 * 64
        assert (
            metrics["cairn_request_memory_bytes"] < 1 << 20
        )  # so there are no copies in the sockets' buffers
        positions = together(lambda frames: [f.value for f in frames if f.kind == PARCEL], readers)
        assert positions == [[0, 64, 128, 192]] * 5
        wait_until_free(prefill)


def test_parcels_leave_while_the_prefill_goes_on(prefill, decode):
    here, there = Counters(decode), Counters(prefill)
    client = decode.send("POST", TEXT, body_for(random_ids(200_000, "overlap")))
    wait_for(lambda: here["handover_received_tokens"] >= 1024)
    assert there["computed_tokens"] < 199_999
    assert here["computed_tokens"] == 0
    client.close()
    wait_until_free(decode, prefill)


def chat(server, content, **fields):
    body = {"messages": [says("user", content)], "max_tokens": 4, "temperature": 0, "logprobs": True}
    reply = server.post(CHAT, body | {"ignore_eos": True, "cache_salt": fresh_salt()} | fields)
    assert len(reply["choices"][0]["logprobs"]["content"]) == reply["usage"]["completion_tokens"]
    return reply["choices"][0]["logprobs"], reply["usage"]


def test_tools_and_their_grammar_work(plain, decode):
    schema = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
    tools = [declare("weather", parameters=schema | {"additionalProperties": False})]
    body = {"messages": [says("user", "Weather?")], "tools": tools, "temperature": 0, "max_tokens": 300}
    body |= {"tool_choice": declare("weather"), "reasoning_effort": "none"}
    counters = Counters(decode)
    got, want = (
        s.post(CHAT, body)["choices"][0]["message"]["tool_calls"][0]["function"] for s in (decode, plain)
    )
    assert got == want
    assert json.loads(got["arguments"])["city"] in ("Oslo", "Lima")
    assert counters.outcomes() == {"done": 1}


def test_images_and_pages_are_encoded_there(plain, prefill, decode):
    pdf = make_pdf([Page("one", (100, 120)), Page("two", (140, 90))])
    twice = PARTS.image(noise_png(90, 60))
    content = [
        twice,
        twice,
        PARTS.text("and"),
        PARTS.file(pdf),
        PARTS.image(noise_png(300, 290)),
        PARTS.file(pdf),
    ]
    here, there = Counters(decode), Counters(prefill)
    assert chat(decode, content, reasoning_effort="none") == chat(plain, content, reasoning_effort="none")
    assert here.outcomes() == {"done": 1}
    assert (here["pictures_encoded"], there["pictures_encoded"]) == (0, 4)
    assert here["computed_tokens"] == 4


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_protocol_hands_over(plain, decode, protocol):
    messages = [says("user", [protocol(None).image(noise_png(280, 200))])]
    counters = Counters(decode)
    assert protocol(decode).ask(messages) == protocol(plain).ask(messages)
    assert counters.outcomes() == {"done": 1}


def test_the_tiles_of_an_idefics3_picture_go_as_one_file(cairn, smolvlm, tmp_path):
    model = shutil.copytree(
        smolvlm, tmp_path / "thin", ignore=shutil.ignore_patterns("*.safetensors", "onnx")
    )
    config = json.loads((model / "config.json").read_text())
    for part in ("vision_config", "text_config"):
        config[part]["num_hidden_layers"] = 1
    (model / "config.json").write_text(json.dumps(config))
    content, flags = [PARTS.image(noise_png(800, 100))], ["--random-weights", "--threads", 2]
    with prefiller(cairn, model, *flags) as prefill, decoder(cairn, model, [prefill], *flags) as decode:
        here, there = Counters(decode), Counters(prefill)
        got = chat(decode, content)
        assert (here["pictures_encoded"], there["pictures_encoded"]) == (0, 5)
        assert got == chat(prefill, content)


@pytest.mark.slow_on_standin
def test_conversations_spread_over_the_prefill_servers_and_stay_with_theirs(cairn, tiny_k31, prefill):
    with (
        prefiller(cairn, tiny_k31) as other,
        decoder(cairn, tiny_k31, [prefill], "--prefill", other.url) as decode,
    ):
        histories = [[says("system", "Be brief. " * 30)] for _ in range(3)]
        homes = []
        for turn in range(3):
            for i, history in enumerate(histories):
                history += [says("user", f"{i} asks for the {turn}th time. " * 5)]
                counters = [Counters(prefill), Counters(other)]
                decode.post(CHAT, {"messages": history, "max_tokens": 1})
                homes += [[c["prompt_tokens"] > 0 for c in counters].index(True)]
                history += [says("assistant", "Yes.")]
        assert homes == [0, 1, 0] * 3


def test_a_header_chooses_only_among_the_listed_servers(plain, prefill, decode):
    body = body_for(random_ids(100, "header"))
    before = plain.metrics()
    assert "--prefill" in error_of(decode.post(TEXT, body, 400, via(plain)))
    assert "--prefill" in error_of(decode.post(TEXT, body, 400, {"X-Cairn-Prefill": ""}))
    assert not [name for name in plain.metrics().keys() - before.keys() if "handover" in name]
    got = decode.post(TEXT, body, 200, {"X-Cairn-Prefill": prefill.url.upper() + "/"})
    assert answer_of(got) == answer_of(plain.post(TEXT, body, 200, via(prefill)))


def test_the_frames_are_as_documented(prefill):
    frames = list(Caller(prefill).frames(order_of(random_ids(200, "frames"), 64, [10, 200], b"frames")))
    assert [f[:3] for f in frames] == [(START, 0, 0), (PARCEL, 64, 64), (PARCEL, 64, 128), (PARCEL, 7, 192)]
    identity = Caller(prefill).greet()[0]
    page_bytes, slot_bytes = (int.from_bytes(identity[at : at + 8], "little") for at in (16, 24))
    assert [len(f.payload) for f in frames] == [0, page_bytes, page_bytes, 7 * page_bytes // 64 + slot_bytes]
    wait_for_metric(prefill, "cairn_handover_memory_bytes", lambda size: size == 0)
