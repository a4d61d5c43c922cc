"""llama.cpp as a peer: the options and the JSON of `cairn bench` and `cairn score`, on the same folder.

    llama_peer.py bench FOLDER --prompt 512 --generate 64 [--depth N] [--batch N] [--quantize q8] [--flash]
    llama_peer.py score FOLDER --ids 1,2,3

Reads K3.1 and Llama checkpoints. The first call writes a GGUF copy under --work.
--depth starts from a cache of random rows, as cairn's does, and needs a model with one sparse layer.
--prefill-depth computes those rows instead, which is slow.
Try a benchmark with and without --flash, and give the peer its better result.
--each '[{"flash": true}, {"batch": 8}]' runs once with each set of options, on one load of the model.
Needs the packages of scripts/requirements/bench.txt.
"""

import argparse
import ctypes
import json
import os
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np

from checkpoint_files import read_text_config
from llama_state import deepened
from to_gguf import TYPES, cached_copy

MATRIX_TYPES = {"none": TYPES.BF16, "q8": TYPES.Q8_0, "q4": TYPES.Q4_0}
STEP_TOKENS = 512

Row = tuple[int, int, int, bool]  # token, position, sequence, and whether its logits are wanted


class Peer:
    def __init__(self, model: Any, options: argparse.Namespace, n_tokens: int) -> None:
        settings = llama.llama_context_default_params()
        settings.n_seq_max, settings.n_ctx = options.batch, (n_tokens + 256) * options.batch
        settings.n_batch = settings.n_ubatch = STEP_TOKENS
        settings.n_threads = settings.n_threads_batch = options.threads
        settings.flash_attn_type = int(options.flash)
        if options.precision == "exact":
            settings.type_k = settings.type_v = TYPES.F32
        self.context = llama.llama_init_from_model(model, settings)
        if not self.context:
            raise SystemExit("llama.cpp cannot make a context with these options")
        self.n_vocab = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.batch = llama.llama_batch_init(STEP_TOKENS, 0, 1)

    def close(self) -> None:
        llama.llama_batch_free(self.batch)
        llama.llama_free(self.context)

    def step(self, rows: list[Row]) -> None:
        batch = self.batch
        batch.n_tokens = len(rows)
        for at, (token, position, sequence, wanted) in enumerate(rows):
            batch.token[at], batch.pos[at], batch.logits[at] = token, position, wanted
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, sequence
        if llama.llama_decode(self.context, batch):
            raise SystemExit("llama_decode failed")
        llama.llama_synchronize(self.context)

    def fill(self, folder: Path, sequences: int, depth: int) -> None:
        """Gives each sequence `depth` random rows, through the saved state of one token."""
        for sequence in range(sequences):
            self.step([(0, 0, sequence, True)])
            saved = (ctypes.c_uint8 * llama.llama_state_seq_get_size(self.context, sequence))()
            llama.llama_state_seq_get_data(self.context, saved, len(saved), sequence)
            state = deepened(bytes(saved), read_text_config(folder), depth)
            source = (ctypes.c_uint8 * len(state)).from_buffer_copy(state)
            n_read = llama.llama_state_seq_set_data(self.context, source, len(state), sequence)
            last = llama.llama_memory_seq_pos_max(llama.llama_get_memory(self.context), sequence)
            if (n_read, last) != (len(state), depth - 1):
                raise SystemExit("llama.cpp did not take the random rows; use --prefill-depth")

    def logprob(self, row: int, token: int) -> float:
        """Of `token`, after one row of the last step."""
        pointer = llama.llama_get_logits_ith(self.context, row)
        logits = np.ctypeslib.as_array(pointer, (self.n_vocab,)).astype(float)
        return float(logits[token] - np.logaddexp.reduce(logits))

    def rate(self, sequences: int, first: int, count: int, per_step: int) -> float | None:
        """Tokens a second over `count` random tokens of each sequence, from position `first`."""
        steps = []
        for start in range(first, first + count, per_step):
            end = min(start + per_step, first + count)
            rows = [
                (random.randrange(self.n_vocab), p, s, p == end - 1)
                for s in range(sequences)
                for p in range(start, end)
            ]
            steps += [rows[at : at + STEP_TOKENS] for at in range(0, len(rows), STEP_TOKENS)]
        began = time.perf_counter()
        for rows in steps:
            self.step(rows)
        return sequences * count / (time.perf_counter() - began) if count else None


def bench(model: Any, options: argparse.Namespace, is_first: bool) -> dict[str, Any]:
    depth, prompt, batch = options.depth, options.prompt, options.batch
    with closing(Peer(model, options, depth + prompt + options.generate)) as peer:
        peer.rate(1, 0, 32 if is_first else 2, 32)  # the first must bring every expert into memory
        llama.llama_memory_clear(llama.llama_get_memory(peer.context), True)
        if depth and not options.prefill_depth:
            peer.fill(options.folder, batch, depth)
        else:
            peer.rate(batch, 0, depth, STEP_TOKENS)
        return {
            "prefill_tokens_per_s": peer.rate(batch, depth, prompt, STEP_TOKENS),
            "decode_tokens_per_s": peer.rate(batch, depth + prompt, options.generate, 1),
        }


def score(model: Any, options: argparse.Namespace) -> dict[str, Any]:
    ids, logprobs = [int(id) for id in options.ids.split(",")], []
    with closing(Peer(model, options, len(ids))) as peer:
        for start in range(0, len(ids) - 1, STEP_TOKENS):
            positions = range(start, min(start + STEP_TOKENS, len(ids) - 1))
            peer.step([(ids[p], p, 0, True) for p in positions])
            logprobs += [peer.logprob(p - start, ids[p + 1]) for p in positions]
    return {"prompt_logprobs": logprobs, "perplexity": np.exp(-np.mean(logprobs))}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["bench", "score"])
    parser.add_argument("folder", type=Path)
    counts = {"prompt": 0, "generate": 0, "depth": 0, "batch": 1, "threads": len(os.sched_getaffinity(0))}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--ids")
    parser.add_argument("--quantize", choices=MATRIX_TYPES, default="none")
    parser.add_argument(
        "--precision",
        choices=["fast", "exact"],
        default="fast",
        help="exact: every weight and the cache in f32",
    )
    parser.add_argument("--flash", action="store_true", help="llama.cpp's fused attention")
    parser.add_argument("--prefill-depth", action="store_true")
    parser.add_argument("--each", type=json.loads, metavar="JSON")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "llama-peer")
    parser.add_argument("--json", action="store_true", help="accepted; the output is always JSON")
    options = parser.parse_args()
    if options.command == "score" and not options.ids and not options.each:
        parser.error("score needs --ids")
    return options


def main() -> None:
    options = parse_options()
    matrix_type = TYPES.F32 if options.precision == "exact" else MATRIX_TYPES[options.quantize]
    path = cached_copy(options.folder, options.work, matrix_type, vocabulary=False)
    llama._logger.set_verbose(False)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    if not model:
        raise SystemExit(f"llama.cpp cannot load {path}")
    answers: list[dict[str, Any]] = []
    for changes in options.each or [{}]:
        own = argparse.Namespace(**vars(options) | changes)
        answers.append(bench(model, own, not answers) if options.command == "bench" else score(model, own))
    about = {"gguf": str(path), "build": f"from llama-cpp-python {llama.__version__}"}
    print(json.dumps(({"each": answers} if options.each else answers[0]) | about))


if __name__ == "__main__":
    main()
