"""The rows of the speed table: their work, their targets, and the rules by which one holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from ceilings import Cost, shares
from harness import Record, median_ratio

# Of each sequence. Decode follows the prompt; a batch starts from an empty cache.
TOKENS = {"smollm2": {"prefill": 512, "decode": 64}, "wide": {"prefill": 256, "decode": 16, "batch": 8}}
BATCH = 8
CLIENTS, SERVED_PROMPT, SERVED_REPLY = 16, 128, 32

# A row that misses its ratio still holds at this share of the matrix peak, or of the read bandwidth.
ENOUGH = {"peak": 0.70, "bandwidth": 0.90}

MODELS = {"wide": "`wide`", "smollm2": "SmolLM2"}
WORKS = {
    "prefill": "prefill {prefill}",
    "decode": "decode",
    "batch": f"decode, batch of {BATCH}",
    "served": f"served to {CLIENTS} clients",
    "copy": "copying a passage",
    "free": "free text",
}


@dataclass(frozen=True)
class Peer:
    word: str  # in a row's name
    title: str
    flag: str | None = None  # which gives its program, if `make bench` does not install it


LLAMA = Peer("llama", "llama.cpp")
IK = Peer("ik", "ik_llama.cpp", "ik-bench")
LLAMA_SERVER = Peer("llama", "llama-server", "llama-server")
IK_SERVER = Peer("ik", "ik_llama.cpp's server", "ik-server")
NO_DRAFTS = Peer("drafts", "cairn without drafts")


@dataclass(frozen=True)
class Row:
    model: str
    work: str
    quantize: str
    peer: Peer
    target: float

    @property
    def name(self) -> str:
        return f"{self.model}-{self.work}-{self.quantize.replace('none', 'bf16')}-{self.peer.word}"

    @property
    def title(self) -> str:
        return f"{MODELS[self.model]}, {WORKS[self.work].format_map(TOKENS[self.model])}"


ROWS = [
    Row("wide", "prefill", "none", LLAMA, 3),
    Row("wide", "prefill", "q8", LLAMA, 5),
    Row("wide", "decode", "none", LLAMA, 1.2),
    Row("wide", "decode", "q8", LLAMA, 1.2),
    Row("wide", "batch", "none", LLAMA, 1.6),
    Row("smollm2", "prefill", "none", LLAMA, 2.3),
    Row("smollm2", "prefill", "q8", LLAMA, 3),
    Row("smollm2", "decode", "none", LLAMA, 1.3),
    Row("smollm2", "decode", "q8", LLAMA, 1.6),
    Row("smollm2", "prefill", "none", IK, 1.3),
    Row("smollm2", "prefill", "q8", IK, 1.7),
    Row("smollm2", "decode", "none", IK, 1.3),
    Row("smollm2", "decode", "q8", IK, 1),
    Row("smollm2", "served", "none", LLAMA_SERVER, 2),
    Row("smollm2", "served", "none", IK_SERVER, 2),
    Row("smollm2", "copy", "none", NO_DRAFTS, 2),
    Row("smollm2", "free", "none", NO_DRAFTS, 0.97),
]


def select(patterns: Sequence[str]) -> list[Row]:
    """A pattern such as "smollm2-q8" takes the rows whose names have all its words."""
    chosen = set()
    for pattern in patterns:
        found = {row for row in ROWS if set(pattern.split("-")) <= set(row.name.split("-"))}
        if not found:
            raise SystemExit(f'no row has the words of "{pattern}"; --help lists the rows')
        chosen |= found
    return [row for row in ROWS if row in chosen]


@dataclass
class Verdict:
    ratio: float
    ceiling: str | None  # the one of ENOUGH that the row comes nearest, if its cost is known
    share: float
    rule: str | None  # by which it holds: "ratio", or `ceiling`


def judge(row: Row, measured: Record) -> Verdict:
    ratio = median_ratio(measured["cairn"], measured["peer"])
    rule = "ratio" if ratio >= row.target else None
    if "cost" not in measured:
        return Verdict(ratio, None, 0, rule)
    reached = shares(median(measured["cairn"]), Cost(**measured["cost"]), measured["roofline"])
    ceiling = max(ENOUGH, key=lambda name: reached[name] / ENOUGH[name])
    is_enough = reached[ceiling] >= ENOUGH[ceiling]
    return Verdict(ratio, ceiling, reached[ceiling], rule or (ceiling if is_enough else None))
