"""cairn's server, llama.cpp's and ik_llama.cpp's, under clients that start together.

Each is started afresh and warmed up. No two prompts start alike, so no cache is hit.
"""

import argparse
import json
import random
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from engines import FLASH, GGUF_TYPES, gguf_copy, ik_settings, on_path
from load_clients import Trial, run_clients, serving
from rows import IK_SERVER, LLAMA_SERVER
from turns import Entrant, Rates

WARM_UP_TOKENS = 4  # of each prompt and each reply


@dataclass
class Load:
    folder: Path
    quantize: str
    clients: int
    requests: int  # from each client
    prompt: int
    generate: int
    options: argparse.Namespace

    @property
    def peer_flags(self) -> list[object]:
        """A slot for each client. Saving prompts that never return would only slow a peer."""
        context = self.clients * (self.prompt + self.generate + WARM_UP_TOKENS)
        slots = ["--parallel", self.clients, "--ctx-size", context]
        return [*slots, "--threads", self.options.threads, "--cache-ram", 0]


def word_ids(folder: Path) -> list[int]:
    """Tokens that are a space and a word. After those a model writes text, which streams at once."""
    vocabulary = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    return [id for token, id in vocabulary.items() if re.fullmatch("Ġ[a-z]{3,}", token)]


def draw_prompts(words: list[int], count: int, length: int, seed: int) -> list[list[int]]:
    draw = random.Random(seed)
    return [[first, *draw.choices(words, k=length - 1)] for first in draw.sample(words, count)]


def describe_build(program: object, log: Path) -> str:
    """Its version, and what it was compiled to use. Without AVX2 it is a weak peer on any recent x86."""
    done = subprocess.run([str(program), "--version"], capture_output=True, text=True, check=False)
    version = re.search("version: ([1-9].*)", done.stdout + done.stderr)
    features = dict.fromkeys(re.findall(r'(?:: |\| |")([A-Z0-9_]+) = 1', log.read_text(errors="replace")))
    return f"{version[1] if version else 'of unknown version'}, built with {' '.join(features) or 'unknown'}"


class Server(Entrant):
    def __init__(self, name: str, load: Load, commands: dict[str, list[object]]) -> None:
        super().__init__(name, list(commands))
        self.load, self.commands = load, commands

    def trial(self, setting: str, round_number: int) -> Trial:
        load, command, is_peer = self.load, self.commands[setting], self.name != "cairn"
        n_prompts, log = load.clients * (1 + load.requests), load.options.work / "server.log"
        prompts = draw_prompts(word_ids(load.folder), n_prompts, load.prompt, seed=round_number)
        with serving(command, "/health" if is_peer else "/ready", log) as port:
            warm_up = [prompt[:WARM_UP_TOKENS] for prompt in prompts[: load.clients]]
            run_clients(port, load.clients, warm_up, WARM_UP_TOKENS)
            trial = run_clients(port, load.clients, prompts[load.clients :], load.generate)
        if is_peer and not self.build:
            self.build = describe_build(command[0], log)
        return trial

    def run(self, settings: list[str], round_number: int) -> list[Rates]:
        return [{"served": self.trial(setting, round_number).tokens_per_s} for setting in settings]


def cairn_server(load: Load, path: str) -> Server:
    flags = ["--quantize", load.quantize, "--threads", load.options.threads]
    return Server("cairn", load, {path: [*on_path(path, load.options.cairn), "serve", load.folder, *flags]})


def flash_flag(on: bool) -> list[str]:
    return ["--flash-attn", "on" if on else "off"]


def llama_server(load: Load) -> Server:
    gguf = gguf_copy(load.folder, GGUF_TYPES[load.quantize][0], load.options)
    command = [load.options.llama_server, "--model", gguf, *load.peer_flags]
    command += ["--offline", "--no-webui", "--fit", "off", "--no-cache-prompt"]
    command += ["--device", "none"]  # conda-forge's build would also use a GPU
    return Server(LLAMA_SERVER.title, load, {name: [*command, *flash_flag(on)] for name, on in FLASH.items()})


def ik_server(load: Load) -> Server:
    command = [load.options.ik_server, *load.peer_flags, "--run-time-repack", "--webui", "none"]
    command += ["--log-disable"]  # or it writes llama.log in the current folder
    settings = ik_settings(load.folder, load.quantize, load.options)
    commands = {name: [*command, "--model", gguf, *flash_flag(on)] for name, (gguf, on) in settings.items()}
    return Server(IK_SERVER.title, load, commands)
