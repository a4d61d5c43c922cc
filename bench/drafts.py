"""Drafts on against off: SmolLM2 copies a passage, and writes free text.

Two servers take turns at the same greedy requests, and must give the same replies. A rate counts
the tokens after the first. It is the median of the rounds, and a ratio the median of each round's.
"""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from compare import BUILD, cpu_name, figure, model_folder
from load_clients import serving, stream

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
    "Copying a passage": f"Original:\n{PASSAGE}\n\nExact copy:\nThe path leaves the village",
    "Free text": "The history of the bicycle begins in",
}
# Left to itself, so small a model soon repeats whole sentences, which is copying too.
FIELDS = {"Copying a passage": {}, "Free text": {"frequency_penalty": 0.5}}


def generate(port: int, work: str, n_tokens: int) -> tuple[str, float]:
    """Returns the reply, and its tokens a second."""
    request = {"prompt": PROMPTS[work], "max_tokens": n_tokens, "temperature": 0, **FIELDS[work]}
    text, times = "", []
    for chunk in stream(port, request | {"ignore_eos": True}):
        text += "".join(choice["text"] for choice in chunk["choices"])
        times.append(time.perf_counter())
    return text, (n_tokens - 1) / (times[-1] - times[0])


def measure(ports: list[int], work: str, options: argparse.Namespace) -> list[str]:
    rates: dict[int, list[float]] = {port: [] for port in ports}
    replies = set()
    for number in range(options.rounds):
        for port in ports[::-1] if number % 2 else ports:
            text, rate = generate(port, work, options.generate)
            replies.add(text)
            rates[port].append(rate)
    if len(replies) > 1:
        raise SystemExit(f"the replies differ: {replies}")
    off, on = rates.values()
    ratio = median(a / b for a, b in zip(on, off, strict=True))
    return [work, figure(median(off)), figure(median(on)), f"{ratio:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--draft", type=int, default=15, help="default: 15")
    add("--generate", type=int, default=128, help="tokens in a reply (default: 128)")
    add("--quantize", default="none", help="default: none")
    add("--threads", type=int, default=2, help="default: 2")
    add("--rounds", type=int, default=5, help="default: 5")
    add("--work", type=Path, default=BUILD / "bench/work", help="default: build/bench/work")
    add("--smollm2", type=Path, help="the folder of SmolLM2 (default: `cairn pull` fetches it)")
    add("--cairn", type=Path, default=BUILD / "cairn", help="default: build/cairn")
    options = parser.parse_args()
    if options.rounds < 1 or options.generate < 2:
        parser.error("it needs one round and two tokens at the least")
    options.work.mkdir(parents=True, exist_ok=True)
    serve = [options.cairn, "serve", model_folder("smollm2", options)]
    serve += ["--threads", options.threads, "--quantize", options.quantize]
    lines = [["Work", "Off", "On", "Ratio"], ["---"] + ["---:"] * 3]
    with ExitStack() as stack:
        ports = [
            stack.enter_context(serving([*serve, "--draft", n], "/ready", options.work / f"draft-{n}.log"))
            for n in (0, options.draft)
        ]
        lines += [measure(ports, work, options) for work in PROMPTS]
    print(f"{cpu_name()}, tokens a second:\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in lines))


if __name__ == "__main__":
    main()
