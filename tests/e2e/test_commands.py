"""Help, `bench`, `doctor`, random weights, and what every command says of bad input."""

import json
import re
import shutil
import subprocess

import pytest

from support.program import ROOT

COMMANDS = ["run", "pull", "tokenize", "score", "bench", "doctor"]
LLAMA = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 512,
    "intermediate_size": 4096,
    "num_hidden_layers": 16,
    "num_attention_heads": 8,
    "max_position_embeddings": 4096,
}  # 235 MB in BF16


def with_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def refusal(cairn, *args, status):
    done = cairn(*args, status=status)
    assert done.stdout == ""
    assert re.fullmatch(r"cairn: .*\n", done.stderr)
    return done.stderr


def test_version(cairn):
    assert cairn("--version").stdout == f"cairn {cairn.json('--version')['version']}\n"


@pytest.mark.parametrize("words", ["--help", "-h", "help", "--help --json", "help help"])
def test_the_overview_lists_the_commands(cairn, words):
    overview = cairn(*words.split()).stdout
    assert set(re.findall(r"^  (\w+)", overview, re.M)) >= set(COMMANDS)
    assert cairn(status=2).stderr == overview


@pytest.mark.parametrize("command", COMMANDS)
def test_each_flag_is_in_the_manual(cairn, command):
    flags = re.findall(r"^  (--[\w-]+)", cairn(command, "--help").stdout, re.M)
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert "--json" in flags
    assert [flag for flag in flags if not re.search(f"`{flag}[ `]", manual)] == []


def test_a_gap_parts_each_flag_from_its_meaning(cairn):
    for command in re.findall(r"^  (\w+)", cairn("--help").stdout, re.M):
        rows = re.findall(r"^  (--.*)", cairn(command, "--help").stdout, re.M)
        assert rows
        assert [row for row in rows if "  " not in row] == []


def test_doctor(cairn):
    report = cairn.json("doctor", env={"CAIRN_CPU": "scalar"})
    assert (report["ok"], report["cpu_path"]) == (True, "scalar")
    assert report["checks"]
    shown = cairn("doctor", env={"CAIRN_CPU": "scalar"}).stdout
    assert all(check["name"] in shown for check in report["checks"])
    assert "CAIRN_CPU" in cairn("doctor", env={"CAIRN_CPU": "z80"}, status=2).stderr


def test_the_doctor_reports_a_path_that_is_not_utf8(cairn, tmp_path):
    env = {"ASCEND_TOOLKIT_HOME": tmp_path / "caf\udce9"}
    [check] = cairn.json("doctor", "--device", "ascend", env=env, status=1)["checks"]
    assert check["outcome"] == "failed"
    assert "caf\ufffd" in check["detail"]


@pytest.mark.parametrize(
    ("prompt", "generate", "depth", "batch"), [(8, 0, 0, 1), (0, 2, 0, 1), (0, 2, 1000, 1), (40, 2, 70, 3)]
)
def test_bench_runs_the_phases_asked_for(cairn, tiny_k31, prompt, generate, depth, batch):
    flags = ("--prompt", prompt, "--generate", generate, "--depth", depth, "--batch", batch, "--chunk", 32)
    rates = cairn.json("bench", tiny_k31, *flags)
    shown = cairn("bench", tiny_k31, *flags).stdout
    assert (rates["prefill_tokens_per_s"] > 0) == ("prefill" in shown) == (prompt > 0)
    assert (rates["decode_tokens_per_s"] > 0) == ("decode" in shown) == (generate > 0)


def test_bench_stays_within_memory_with_a_full_cache(cairn, tmp_path):
    model = with_config(tmp_path, LLAMA | {"intermediate_size": 512})
    flags = ("bench", model, "--random-weights", "--memory", "200MB", "--prompt", 8, "--generate", 1)
    done = cairn(*flags, "--depth", 4000, status=1)
    # What the process already uses counts against the budget, so two starts may differ by a page.
    for _ in range(3):
        context = int(re.search(r"holds (\d+)", done.stderr)[1])
        done = cairn(*flags, "--depth", context - 9, "--json", status=None)
        if done.returncode == 0:
            break
    assert done.returncode == 0, done.stderr
    rates = json.loads(done.stdout)
    assert 150e6 < rates["peak_memory_bytes"] <= 200e6


def test_random_weights_need_only_the_config(cairn, tiny_k31, tmp_path):
    shutil.copy(tiny_k31 / "config.json", tmp_path)
    model = (tmp_path, "--random-weights")
    greedy = cairn.json("score", *model, "--ids", "104,105", "--greedy", 4)["greedy"]
    assert cairn.json("score", *model, "--file", "-", "--greedy", 4, input="hi")["greedy"] == greedy
    done = cairn("run", *model, "hi", "--max-tokens", 4, "--temperature", 0)
    assert done.stdout == ",".join(map(str, greedy)) + "\n"
    assert "no tokenizer" in done.stderr
    assert "has no weights" in refusal(cairn, "run", tmp_path, "hi", status=1)


def test_real_weights_need_their_tokenizer(cairn, tiny_k31, tmp_path):
    model = shutil.copytree(tiny_k31, tmp_path / "model", ignore=shutil.ignore_patterns("tiktoken.model"))
    assert "has no tokenizer" in refusal(cairn, "run", model, "hi", status=1)


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        ({"model_type": "mamba"}, "", 'config.json: model_type is "mamba"'),
        ({"hidden_size": None}, "", "config.json: hidden_size"),
        ({}, "--memory 100MB --streaming off", "raise --memory"),
        ({}, "--memory 30MB", "even if its"),
        (
            {
                "intermediate_size": 1 << 16,
                "hidden_size": 1 << 16,
                "num_attention_heads": 512,
                "num_hidden_layers": 1000,
            },
            "",
            "smaller model",
        ),
    ],
)
def test_a_model_that_cannot_run(cairn, tmp_path, change, flags, words):
    model = with_config(tmp_path, LLAMA | change)
    assert words in refusal(cairn, "bench", model, "--random-weights", *flags.split(), status=1)


@pytest.mark.parametrize(("memory", "quantize"), [("200MB", "q8"), ("140MB", "q4")])
def test_the_quantization_that_is_offered_fits(cairn, tmp_path, memory, quantize):
    flags = ("score", with_config(tmp_path, LLAMA), "--random-weights", "--ids", "1,2", "--memory", memory)
    assert f"--quantize {quantize}" in refusal(cairn, *flags, "--streaming", "off", status=1)
    assert f"would fit with --quantize {quantize}" in cairn(*flags).stderr
    assert "streamed" not in cairn(*flags, "--quantize", quantize).stderr


def test_the_published_model_is_too_large(cairn, shared_data, tmp_path):
    shutil.copy(shared_data / "configs" / "kimi-k3.1-pro.json", tmp_path / "config.json")
    message = refusal(cairn, "bench", tmp_path, "--random-weights", "--memory", "500M", status=1)
    assert re.search(r"even if its 1\.5\d TB of weights stay on the disk", message)
    assert "--quantize" not in message  # its experts are in four bits already


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("rnu M", 2, 'did you mean "run"'),
        ("--json doctor", 2, "the command comes before --json"),
        ("doctor M", 2, "takes no arguments"),
        ("doctor --json=1", 2, "--json takes no value"),
        ("run", 2, "MODEL"),
        ("serve", 2, "a hub name such as HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("run M", 2, "the prompt is empty"),
        ("run M two words", 2, "in quotes"),
        ("run M hi --max-tokns 3", 2, "did you mean --max-tokens"),
        ("run M hi -n 3", 2, "no flag -n"),
        ("run M hi --seed", 2, "--seed needs a value"),
        ("run M hi --top-p 0,9", 2, "--top-p must be a number"),
        ("run M hi --reasoning-effort lo", 2, '--reasoning-effort is "lo"'),
        ("run M hi --raw --system x", 2, "--raw"),
        ("run M hi --memory lots", 2, "--memory"),
        ("run M hi --max-context 2000000", 2, "--max-context"),
        ("run M hello --raw --max-context 4", 1, "the prompt has 5 tokens, but the context holds 4"),
        ("run M hello --raw --max-context 5", 1, "the reply needs 1"),
        ("run ./nowhere hi", 1, "./nowhere does not exist"),
        ("serve ./nowhere --port 0 --cache-dir=", 2, "--cache-dir is empty"),
        ("score M", 2, "--file and --ids"),
        ("score M --ids ,", 2, "--ids is empty"),
        ("score M --ids 1,x", 2, '"x" is not one'),
        ("score M --ids 1,512", 1, "from 0 to 511"),
        ("score M --file -", 1, "standard input is empty"),
        ("score M --file nowhere.txt", 1, "nowhere.txt"),
        ("bench M --prompt 0 --generate 0", 2, "nothing to measure"),
        ("bench M --batch 0", 2, "--batch"),
        ("bench M --max-context 100", 1, "the context holds 100"),
    ],
)
def test_bad_input_gets_one_message(cairn, tiny_k31, line, status, words):
    args = [tiny_k31 if word == "M" else word for word in line.split()]
    assert words in refusal(cairn, *args, status=status)


def test_a_reply_that_cannot_be_written_fails(cairn, tiny_k31):
    command = ["sh", "-c", '"$0" run "$1" hi --raw --ignore-eos >/dev/full', cairn.path, tiny_k31]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert "standard output: No space left" in done.stderr
