"""Engines take turns at the same work, and each peer is held to its best settings."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from statistics import median

from harness import in_turn

Rates = dict[str, float]  # tokens a second, for each kind of work


class Entrant(ABC):
    def __init__(self, name: str, settings: Sequence[str]) -> None:
        self.name = name
        self.build = ""  # what a run has told of the program
        self.rounds: dict[str, list[Rates]] = {setting: [] for setting in settings}

    @abstractmethod
    def run(self, settings: list[str], round_number: int) -> list[Rates]:
        """Does the work once with each setting."""

    def best(self, work: str) -> tuple[str, list[float]]:
        """The setting with the best median at this work, and its rate in each round."""
        series = {setting: [rates[work] for rates in own] for setting, own in self.rounds.items()}
        return max(series.items(), key=lambda item: median(item[1]))


def shortlist(tried: dict[str, Rates], margin: float) -> list[str]:
    """The best setting overall, and any that reaches `margin` times its rate at some work."""
    leader = max(tried.values(), key=lambda rates: math.prod(rates.values()))
    return [
        setting
        for setting, rates in tried.items()
        if rates is leader or any(rates[work] >= margin * leader[work] for work in leader)
    ]


def take_turns(
    title: str, entrants: Sequence[Entrant], n_rounds: int, margin: float, after_round: Callable[[], None]
) -> None:
    """Fills each entrant's `rounds`. After the first, only the shortlist of its settings goes on."""
    for number in range(n_rounds):
        for entrant in in_turn(entrants, number):
            settings = list(entrant.rounds)
            tried = dict(zip(settings, entrant.run(settings, number), strict=True))
            for setting, rates in tried.items():
                entrant.rounds[setting].append(rates)
                shown = ", ".join(f"{work} {rate:.4g}" for work, rate in rates.items())
                print(f"{title}, round {number + 1}: {entrant.name} ({setting}): {shown}", file=sys.stderr)
            if number == 0:
                entrant.rounds = {setting: entrant.rounds[setting] for setting in shortlist(tried, margin)}
        after_round()
