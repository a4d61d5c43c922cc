"""Drafts on against off: SmolLM2 copies a passage, and writes free text.

Two servers take turns at the same greedy requests, and must give the same replies. A rate counts
the tokens after the first. It is the median of the rounds, and a ratio the median of each round's.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

from harness import count, cpu_name, figure, in_turn, make_parser, median_ratio, model_folder, table
from load_clients import serving, stream
from rows import WORKS

DRAFT, REPLY = 15, 128  # tokens
PASSAGE = (
    "The path leaves the village behind the mill and climbs through beech woods for an hour. Above the "
    "trees it crosses a bog on planks, several of which have rotted, and then fades among boulders. From "
    "there walkers depend on heaps of stones that shepherds piled up long ago. Each can be seen from the "
    "last, even in mist, provided that nobody hurries. At the seventh heap a stream must be forded; after "
    "rain it is safer to go upstream to the ruined sheepfold. The hut stands just below the pass, with "
    "twelve bunks, a stove and a tin for coins. Whoever burns wood is asked to split as much again before "
    "leaving, and to wedge the door against the goats."
)
PROMPTS = {
    "copy": f"Original:\n{PASSAGE}\n\nExact copy:\nThe path leaves the village",
    "free": "The history of the bicycle begins in",
}
# Left to itself, so small a model soon repeats whole sentences, which is copying too.
FIELDS = {"copy": {}, "free": {"frequency_penalty": 0.5}}


def generate(port: int, work: str, n_tokens: int) -> tuple[str, float]:
    """Returns the reply, and its tokens a second."""
    request = {"prompt": PROMPTS[work], "max_tokens": n_tokens, "temperature": 0, **FIELDS[work]}
    text, times = "", []
    for chunk in stream(port, request | {"ignore_eos": True}):
        text += "".join(choice["text"] for choice in chunk["choices"])
        times.append(time.perf_counter())
    return text, (n_tokens - 1) / (times[-1] - times[0])


@contextmanager
def servers(
    cairn: list[object], quantize: str, draft: int, options: argparse.Namespace
) -> Iterator[list[int]]:
    """Gives the ports of a server without drafts, and of one with."""
    serve = [*cairn, "serve", model_folder("smollm2", options)]
    serve += ["--threads", options.threads, "--quantize", quantize]
    with ExitStack() as stack:
        yield [
            stack.enter_context(serving([*serve, "--draft", n], "/ready", options.work / f"draft-{n}.log"))
            for n in (0, draft)
        ]


def measure(ports: list[int], work: str, n_tokens: int, n_rounds: int) -> list[list[float]]:
    """Each server's rate in each round."""
    rates: dict[int, list[float]] = {port: [] for port in ports}
    replies = set()
    for number in range(n_rounds):
        for port in in_turn(ports, number):
            text, rate = generate(port, work, n_tokens)
            replies.add(text)
            rates[port].append(rate)
    if len(replies) > 1:
        raise SystemExit(f"the replies differ: {replies}")
    return list(rates.values())


def main() -> None:
    parser = make_parser(__doc__, "threads", "work", "smollm2", "cairn")
    add = parser.add_argument
    add("--draft", type=count, default=DRAFT, help=f"default: {DRAFT}")
    add("--generate", type=count, default=REPLY, help=f"tokens in a reply (default: {REPLY})")
    add("--quantize", default="none", help="default: none")
    add("--rounds", type=count, default=5, help="default: 5")
    options = parser.parse_args()
    if options.generate < 2:
        parser.error("a reply needs two tokens at the least")
    options.work.mkdir(parents=True, exist_ok=True)
    lines = [["Work", "Off", "On", "Ratio"], ["---"] + ["---:"] * 3]
    with servers([options.cairn], options.quantize, options.draft, options) as ports:
        for work in PROMPTS:
            off, on = measure(ports, work, options.generate, options.rounds)
            figures = [figure(median(off)), figure(median(on)), f"{median_ratio(on, off):.2f}"]
            lines.append([WORKS[work].capitalize(), *figures])
    print(f"{cpu_name()}, tokens a second:\n\n{table(lines)}")


if __name__ == "__main__":
    main()
