"""cairn, llama.cpp and ik_llama.cpp at prefill and decode on random ids; and the first two at scoring."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from accuracy import ids_flag
from harness import BENCH, Record, run, run_json
from rows import BATCH, IK, LLAMA, TOKENS
from turns import Entrant, Rates

FLASH = {"no flash": False, "flash": True}
# ik_llama.cpp may hold BF16 weights as F16, which it multiplies faster where there is no BF16 instruction.
GGUF_TYPES = {"none": ["BF16", "F16"], "q8": ["Q8_0"]}


@dataclass
class Job:
    folder: Path
    quantize: str
    trials: list[Record]  # each has `prompt`, `generate` and `batch`, as `cairn bench` takes them
    options: argparse.Namespace

    @property
    def flags(self) -> list[object]:
        return [self.folder, "--quantize", self.quantize, "--threads", self.options.threads]


def trials_for(model: str, works: set[str]) -> list[Record]:
    tokens, trials = TOKENS[model], []
    if works & {"prefill", "decode"}:
        trials.append({"prompt": tokens["prefill"], "generate": tokens["decode"], "batch": 1})
    if "batch" in works:
        trials.append({"prompt": 0, "generate": tokens["batch"], "batch": BATCH})
    return trials


def rates_of(trials: list[Record], answers: list[Record]) -> Rates:
    """`answers` has the JSON of `cairn bench` for each trial."""
    rates = {}
    for trial, answer in zip(trials, answers, strict=True):
        if trial["prompt"]:
            rates["prefill"] = answer["prefill_tokens_per_s"]
        rates["batch" if trial["batch"] > 1 else "decode"] = answer["decode_tokens_per_s"]
    return rates


def on_path(path: str, program: Path) -> list[object]:
    return ["env", f"CAIRN_CPU={path}", program]


def gguf_copy(folder: Path, matrix_type: str, options: argparse.Namespace) -> str:
    command = [options.peer_python, BENCH / "to_gguf.py", folder, options.work, matrix_type]
    return str(run_json(*command)["gguf"])


def ik_settings(folder: Path, quantize: str, options: argparse.Namespace) -> dict[str, tuple[str, bool]]:
    """The GGUF file of each setting, and whether it has flash attention."""
    files = {kind: gguf_copy(folder, kind, options) for kind in GGUF_TYPES[quantize]}
    return {f"{kind}, {name}": (file, on) for kind, file in files.items() for name, on in FLASH.items()}


class Cairn(Entrant):
    def __init__(self, job: Job, path: str) -> None:
        super().__init__("cairn", [path])
        self.job, self.program = job, on_path(path, job.options.cairn)

    def ask(self, command: str, *flags: object) -> Record:
        return run_json(*self.program, command, *self.job.flags, *flags, "--json")

    def run(self, settings: list[str], round_number: int) -> list[Rates]:
        trials = self.job.trials
        answers = [self.ask("bench", *(f"--{key}={n}" for key, n in trial.items())) for trial in trials]
        return [rates_of(trials, answers)]

    def score(self, prompts: list[list[int]]) -> list[list[Record]]:
        """For each setting, the JSON of `cairn score` on each prompt."""
        return [[self.ask("score", *ids_flag(ids)) for ids in prompts]]


class Llama(Entrant):
    def __init__(self, job: Job) -> None:
        super().__init__(LLAMA.title, list(FLASH))
        self.job = job

    def ask(self, command: str, settings: list[str], trials: list[Record]) -> list[list[Record]]:
        """Every trial with every setting, on one load of the model."""
        each = [trial | {"flash": FLASH[setting]} for setting in settings for trial in trials]
        program = [self.job.options.peer_python, BENCH / "llama_peer.py", command, *self.job.flags]
        answer = run_json(*program, "--work", self.job.options.work, "--each", json.dumps(each))
        self.build = answer["build"]
        return [answer["each"][at : at + len(trials)] for at in range(0, len(each), len(trials))]

    def run(self, settings: list[str], round_number: int) -> list[Rates]:
        return [rates_of(self.job.trials, own) for own in self.ask("bench", settings, self.job.trials)]

    def score(self, prompts: list[list[int]]) -> list[list[Record]]:
        return self.ask("score", list(FLASH), [{"ids": ids_flag(ids)[1]} for ids in prompts])


def read_llama_bench(output: str, prompt: int, generate: int) -> Rates:
    """From its JSON. A test of -gp has both counts, and times only the generating."""
    try:
        rates = {
            (test["n_prompt"], test["n_gen"]): test["avg_ts"]
            for test in json.loads(output[output.find("[\n") :])
        }
        return {"prefill": rates[prompt, 0], "decode": rates[prompt, generate]}
    except (ValueError, KeyError):
        raise SystemExit(
            f"--{IK.flag} must be ik_llama.cpp's llama-bench, but a test is missing from:\n{output}"
        ) from None


class Ik(Entrant):
    def __init__(self, job: Job) -> None:
        self.job, self.settings = job, ik_settings(job.folder, job.quantize, job.options)
        super().__init__(IK.title, list(self.settings))

    def run_one(self, gguf: str, flash: bool) -> Rates:
        options, (trial,) = self.job.options, self.job.trials
        prompt, generate = trial["prompt"], trial["generate"]
        flags = ["-m", gguf, "-t", options.threads, "-rtr", 1, "-fa", int(flash), "-r", 1, "-o", "json"]
        tests = ["-p", prompt, "-n", 0, "-gp", f"{prompt},{generate}"]
        return read_llama_bench(run(options.ik_bench, *flags, *tests), prompt, generate)

    def run(self, settings: list[str], round_number: int) -> list[Rates]:
        return [self.run_one(*self.settings[setting]) for setting in settings]
