"""An engine's errors on the reference cases in tests/data."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

DATA = Path(__file__).resolve().parent.parent / "tests" / "data"
TINY_K31 = DATA / "tiny-k31"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

Case = dict[str, Any]


def read_cases(path: Path) -> dict[str, Case]:
    """The text cases, by name. Each has `ids`, `prompt_logprobs` and `greedy`."""
    cases = json.loads(path.read_text(encoding="utf-8"))["cases"]
    return {case["name"]: case for case in cases if "image" not in case}


SMOLLM2_CASES = read_cases(DATA / "smollm2-cases.json")
TINY_K31_CASES = read_cases(TINY_K31 / "expected.json")


def ids_flag(ids: list[int]) -> list[str]:
    return ["--ids", ",".join(map(str, ids))]


def errors_of(cases: list[Case], scores: list[dict[str, Any]]) -> list[float]:
    """The absolute error of every token's log-probability. Each case has the JSON of `cairn score`."""
    return [
        abs(got - want)
        for case, score in zip(cases, scores, strict=True)
        for got, want in zip(score["prompt_logprobs"], case["prompt_logprobs"], strict=True)
    ]


def errors(cases: list[Case], score: Callable[[list[int]], dict[str, Any]]) -> list[float]:
    return errors_of(cases, [score(case["ids"]) for case in cases])
