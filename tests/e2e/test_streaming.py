"""Weights from the disk: the resident run's bits, inside --memory, and never a wrong number."""

import json
import math
import os
import re
import shutil
from pathlib import Path

import pytest

from support.completions import assert_idle, body_for, cold, complete, random_ids, together
from support.pictures import GOLDEN, PICTURE
from support.scoring import score
from support.server import Server
from support.streaming import memory_for
from support.tiny_models import ODD_LLAMA, TinyModel, k31, stored_as

pytestmark = pytest.mark.cpu_only("only the CPU streams weights")

N_LAYERS, N_EXPERTS = 3, 48  # with experts; in each
EXPERT_BYTES = 3 * 512 * 512 * 17 // 32
MOE = {"vocab_size": 1000, "hidden_size": 520, "intermediate_size": 2100, "num_experts": N_EXPERTS}
MOE |= {"moe_intermediate_size": 512, "routed_expert_hidden_size": 512}
IDS = random_ids(150, "streamed")
SERVING = ["--max-sequences", 4, "--request-memory", "16M"]


@pytest.fixture(scope="module")
def moe(tmp_path_factory):
    """60 MB of experts, and 25 MB of other weights."""
    folder = tmp_path_factory.mktemp("moe")
    k31(MOE).write(folder)
    return folder


def assert_same_bits(cairn, model, shares, *flags, env=None):
    """Returns what each streamed run said."""
    command = ["score", model, "--ids", ",".join(map(str, IDS[:70])), "--greedy", 5, "--json", *flags]
    want = cairn(*command).stdout
    assert len(json.loads(want)["prompt_logprobs"]) == 69
    notes = []
    for share in shares:
        done = cairn(*command, "--memory", memory_for(cairn, command, share), env=env)
        assert done.stdout == want
        assert "the rest is streamed" in done.stderr
        notes.append(done.stderr)
    return notes


@pytest.mark.parametrize(
    "flags",
    ["", "--precision exact", "--quantize q4 --threads 5", "--streaming buffered", "--random-weights"],
)
def test_same_bits(cairn, moe, flags):
    experts, layers = assert_same_bits(cairn, moe, [0.8, 0.06], *flags.split())
    assert re.search(rf"holds all .* and [1-9]\d* of the {N_LAYERS * N_EXPERTS} experts", experts)
    assert "holds all" not in layers
    assert ("for each new token" in experts) == ("random" not in flags)
    assert "buffered" not in flags or "through the page cache" in experts


def test_threads_read_where_there_is_no_ring(cairn, moe):
    for note in assert_same_bits(cairn, moe, [0.8, 0.06], env={"CAIRN_READER": "threads"}):
        assert "with threads" in note


@pytest.mark.parametrize("layout", ["--tp 2", "--pp 2", "--dp 2 --ep 2", "--tp 2 --random-weights"])
def test_same_bits_under_a_layout(cairn, moe, layout):
    assert_same_bits(cairn, moe, [0.2], *layout.split())


@pytest.mark.parametrize("quantize", ["none", "q8"])
def test_experts_in_bf16(cairn, tmp_path, quantize):
    model = k31(MOE | {"num_experts": 16, "moe_intermediate_size": 250})
    del model.text["quantization_config"]
    model.write(tmp_path)
    assert_same_bits(cairn, tmp_path, [0.6], "--quantize", quantize)


def test_biases_a_tied_head_and_odd_sizes(cairn, tmp_path):
    sizes = {"vocab_size": 3001, "hidden_size": 510, "intermediate_size": 1277}
    biased = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
    TinyModel(ODD_LLAMA | sizes | biased, stored_as("float32")).write(tmp_path)
    assert_same_bits(cairn, tmp_path, [0.1, 0.5, 0.9])


def test_a_trained_model_stays_inside_its_memory(cairn, smollm2):
    assert score(cairn, smollm2, IDS[:9], "--memory", "120M") == score(cairn, smollm2, IDS[:9])
    rates = cairn.json("bench", smollm2, "--memory", "150M", "--prompt", 40, "--generate", 3)
    assert 90 << 20 < rates["peak_memory_bytes"] <= 150 << 20
    streamed = 269e6 - rates["streaming"]["resident_bytes"] * 4 / 3  # which holds BF16 in 12 bits at best
    assert 0.95 * streamed < rates["streaming"]["decode"]["read_bytes"] / 3 < 1.3 * streamed


def test_weights_that_just_fit_give_way_to_the_context_that_was_asked_for(cairn, moe):
    command = ["bench", moe, "--prompt", 0, "--generate", 1, "--precision", "exact"]
    command += ["--memory", memory_for(cairn, command, 1.01)]
    assert "streamed" not in cairn(*command).stderr
    command += ["--depth", 3999, "--max-context", 4000]
    assert "the context holds" in cairn(*command, "--streaming", "off", status=1).stderr
    assert "the rest is streamed" in cairn(*command).stderr


def test_the_vision_tower(cairn, tiny_k31):
    command = ["run", tiny_k31, GOLDEN["text"], "--image", PICTURE, "--temperature", 0, "--max-tokens", 8]
    command += ["--image-memory", "8M", "--max-context", 400, "--json"]
    done = cairn(*command, "--memory", memory_for(cairn, command, 0.75))
    assert "the rest is streamed" in done.stderr
    assert json.loads(done.stdout)["ids"] == cairn.json(*command[:-1])["ids"]


def test_it_reads_just_the_experts_that_it_misses(cairn, moe):
    command = ["bench", moe, "--prompt", 0, "--generate", 40]
    memory = memory_for(cairn, command, 0.8)
    rates = cairn.json(*command, "--memory", memory)
    decode = rates["streaming"]["decode"]
    assert decode["expert_hits"] + decode["expert_misses"] == 40 * N_LAYERS * 3
    assert min(decode["expert_hits"], decode["expert_misses"]) > 10
    assert (
        1 <= decode["read_bytes"] / (decode["expert_misses"] * EXPERT_BYTES) < 1.25
    )  # reads cover whole blocks
    assert rates["peak_memory_bytes"] <= memory


def test_a_profile_shows_which_operators_waited_for_the_disk(cairn, moe):
    command = ["profile", moe, "--prompt", 0, "--generate", 20]
    report = cairn.json(*command, "--memory", memory_for(cairn, command, 0.8))
    assert {row["name"] for row in report["operators"] if row.get("disk_s")} <= {"experts"}
    assert all(0 <= row.get("disk_s", 0) <= row["time_s"] for row in report["operators"])


def streaming_server(cairn, model, share, *flags, env=None):
    memory = memory_for(cairn, ["serve", model, "--port", 0, *SERVING, *flags], share)
    return Server(cairn, model, *SERVING, *flags, "--memory", memory, env=env)


@pytest.mark.parametrize("layout", ["", "--dp 2 --ep 2"])
def test_a_step_reads_an_expert_once(cairn, moe, layout):
    with streaming_server(cairn, moe, 0.8, "--chunk", 150, *layout.split()) as s:
        together(lambda seed: complete(s, random_ids(150, seed), 1), range(2))
        metrics = s.metrics()
        assert 1 <= metrics['cairn_expert_most_reads{rank="0"}'] <= metrics["cairn_steps_total"] <= 2
        assert metrics['cairn_streamed_bytes_total{rank="0"}'] > 20 * EXPERT_BYTES
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{s.process.pid}/status").read_text())[1]) << 10
        assert peak <= int(s.flag("--memory"))


@pytest.mark.parametrize("layout", ["", "--tp 2 --cp 2 --pp 2"])
def test_a_chat_takes_whole_steps_with_its_snapshots_inside(cairn, moe, tiny_k31, tmp_path, layout):
    model = shutil.copytree(moe, tmp_path / "chat")
    for name in ("tiktoken.model", "tokenizer_config.json"):
        shutil.copyfile(tiny_k31 / name, model / name)
    chat = [{"role": ["user", "assistant"][i % 2], "content": f"message {i}"} for i in range(5)]

    def ask(messages, salt):
        body = {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 5, "cache_salt": salt}
        reply = s.post("/v1/chat/completions", {"messages": messages, "reasoning_effort": "none"} | body)
        return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    with streaming_server(cairn, model, 0.9, "--chunk", 512, *layout.split()) as s:
        ask(chat, "warm")
        metrics = s.metrics()
        step_rows = int(s.wait_for_log(r"for every (\d+) tokens of a prompt")[1])
        n_steps = math.ceil(metrics["cairn_prompt_tokens_total"] / step_rows)
        assert metrics['cairn_expert_most_reads{rank="0"}'] <= metrics["cairn_steps_total"] == n_steps
        edited = [*chat[:2], {"role": "user", "content": "other"}]
        logprobs, n_cached = ask(edited, "warm")
        assert n_cached > 64
        assert (logprobs, 0) == ask(edited, "cold")
        assert_idle(s)


def test_a_large_step_takes_back_what_the_experts_borrowed(cairn, moe):
    prompts = [random_ids(n, n) for n in (5, 400, 9, 64, 65)]
    with Server(cairn, moe) as s:
        want = [complete(s, ids, 20) for ids in prompts]
    with streaming_server(cairn, moe, 0.9, "--chunk", 400) as s:
        assert [complete(s, ids, 20) for ids in prompts] == want
        assert s.metrics()['cairn_expert_hits_total{rank="0"}'] > 100


def truncate(shard):
    os.truncate(shard, shard.stat().st_size // 2)


def blank(shard):
    """As a download that has reserved its space."""
    size = shard.stat().st_size
    truncate(shard)
    os.truncate(shard, size)


def replace(shard, sound):
    shard.unlink()
    shutil.copyfile(sound, shard)


@pytest.mark.parametrize(
    ("layout", "share", "reader"),
    [("", 0.6, "auto"), ("", 0.1, "threads"), ("--pp 2", 0.4, "auto"), ("--tp 2 --dp 2 --ep 2", 0.5, "auto")],
)
def test_a_damaged_shard_fails_requests_until_it_is_mended(cairn, moe, tmp_path, layout, share, reader):
    model = shutil.copytree(moe, tmp_path / "model")
    shard = sorted(model.glob("*.safetensors"))[1]
    flags = ["--chunk", 50, *layout.split()]
    with streaming_server(cairn, model, share, *flags, env={"CAIRN_READER": reader}) as s:
        for damage, mend in [(truncate, replace), (blank, lambda to, sound: shutil.copyfile(sound, to))]:
            ids = random_ids(150, damage.__name__)
            want = cold(s, ids, 3)
            damage(shard)
            for reply in together(lambda body: s.post("/v1/completions", body, 500), [body_for(ids, 3)] * 3):
                assert shard.name in reply["error"]["message"]
            s.get("/ready")
            mend(shard, moe / shard.name)
            got = complete(s, ids, 3)
            assert (got, got.cached) == (want, 0)
        assert_idle(s)


def test_a_resident_server_and_a_streaming_one_share_a_disk_cache(cairn, moe, tmp_path):
    flags = ["--cache-dir", tmp_path, "--cache-dir-size", "50M"]
    with Server(cairn, moe, *flags) as s:
        want = complete(s, IDS)
    with streaming_server(cairn, moe, 0.5, *flags) as s:
        got = complete(s, IDS)
        assert (got, got.cached) == (want, len(IDS) - 1)
