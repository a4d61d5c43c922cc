"""Whether cost outside the model's arithmetic is linear: CPU time at a usual size, and at ten times it.

Each figure is the least of some rounds, less the same for a size of 1. Fails if a cost grows faster.
"""

import re
import tempfile
from pathlib import Path

from harness import Line, count, cpu_name, exit_unless_all_hold, figure, make_parser, model_folder, table
from linear_cases import DIMENSIONS, Dimension
from linear_rig import Rig

# Linear gives 10, and quadratic 100. Sorting, and data that outgrow the processor's caches, lie between.
MOST_GROWTH = 20
NOISE_S = 0.001  # a smaller cost counts as this


def measure(rig: Rig, dimension: Dimension, n_rounds: int) -> tuple[float, float]:
    trials = [dimension.make(rig, n) for n in (1, dimension.usual, 10 * dimension.usual)]
    rounds = [[trial() for trial in trials] for _ in range(n_rounds)]
    fixed_s, usual_s, tenfold_s = map(min, zip(*rounds, strict=True))
    return usual_s - fixed_s, tenfold_s - fixed_s


def milliseconds(seconds: float) -> str:
    return figure(1000 * seconds) if seconds >= NOISE_S else "under 1"


def main() -> None:
    parser = make_parser(__doc__, "cairn", "smollm2")
    parser.add_argument("--rounds", type=count, default=5, help="default: 5")
    parser.add_argument("--only", default="", help="a regular expression for the dimensions' names")
    options = parser.parse_args()
    print(f"CPU time on {cpu_name()}\n")
    print(
        table(
            [["Dimension", "Usual size", "There, ms", "At ten times, ms", "Growth"], ["---", *["---:"] * 4]]
        )
    )
    lines = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Rig(options.cairn, Path(folder), model_folder("smollm2", options)) as rig,
    ):
        for d in (d for d in DIMENSIONS if re.search(options.only, d.name)):
            usual_s, tenfold_s = measure(rig, d, options.rounds)
            growth = tenfold_s / max(usual_s, NOISE_S)
            shown = f"{growth:.1f}" if usual_s >= NOISE_S else ""
            print(
                table([[d.name, f"{d.usual:,}", milliseconds(usual_s), milliseconds(tenfold_s), shown]]),
                flush=True,
            )
            lines.append(Line(d.name, shown, f"{MOST_GROWTH} at most", growth <= MOST_GROWTH))
    exit_unless_all_hold(lines)


if __name__ == "__main__":
    main()
