"""cairn beside its peers: every row of the speed table, with its target, its ceiling and its accuracy.

The engines take turns on the same checkpoint and threads. A peer tries its settings in the first round,
and goes on with the best. A rate is the median of the rounds, and a ratio the median of each round's own.
The ceilings are the best that bench/roofline.c shows before and between the rounds.

A run replaces the rows that it measures in WORK/results.json, and prints the whole table.
`wide` needs about 25 GB under --work, for the slice and llama.cpp's copies of it, and 12 GB of memory.
"""

import argparse
import shutil
import sys
from pathlib import Path

import report
import results
from harness import DOCS, FLAGS, Record, count, cpu_name, make_parser
from measure import Run
from rows import ROWS, Row, select

PAGE, PLOT = DOCS / "performance.md", DOCS / "speed.svg"


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__, *FLAGS)
    parser.epilog = "rows:\n" + "\n".join(f"  {row.name}" for row in ROWS)
    add = parser.add_argument
    add("--rows", nargs="+", metavar="WORDS", help="such as wide, smollm2-q8 or decode-ik (default: all)")
    add("--skip", nargs="+", metavar="WORDS", default=[], help="rows to leave out")
    add("--rounds", type=count, default=3, help="default: 3")
    add("--cpu", nargs="+", metavar="PATH", default=[""], help="values of CAIRN_CPU (default: the best)")
    add("--ik-bench", metavar="PROGRAM", help="ik_llama.cpp's llama-bench")
    add("--ik-server", metavar="PROGRAM", help="ik_llama.cpp's llama-server")
    add("--llama-server", metavar="PROGRAM", help="llama.cpp's llama-server")
    add("--results", type=Path, metavar="FILE", help="default: WORK/results.json")
    add("--render", action="store_true", help="measure nothing, and show the results that there are")
    add("--docs", action="store_true", help="also rewrite the table and the plot in docs/")
    options = parser.parse_args()
    options.results = options.results or options.work / "results.json"
    return options


def program_of(flag: str, options: argparse.Namespace) -> str | None:
    program = vars(options)[flag.replace("-", "_")]
    if program and not shutil.which(program):
        raise SystemExit(f"cannot run {program}, which --{flag} names")
    return str(program) if program else None


def rows_to_measure(options: argparse.Namespace) -> list[Row]:
    skipped, rows = select(options.skip), []
    for row in select(options.rows) if options.rows else ROWS:
        if row in skipped:
            continue
        if row.peer.flag and not program_of(row.peer.flag, options):
            print(f"{row.name} is not measured: it needs --{row.peer.flag}", file=sys.stderr)
        else:
            rows.append(row)
    return rows


def measure(options: argparse.Namespace) -> Record:
    rows, found = rows_to_measure(options), results.resume(options.results, cpu_name(), options.threads)
    for flag in ("cairn", "roofline", "peer-python"):
        program_of(flag, options)
    for folder in (options.work, options.results.parent):
        folder.mkdir(parents=True, exist_ok=True)
    run = Run(options)
    for line in run.measure(rows):
        results.add(options.results, found, *line)
    for row, path, record in results.lines(found):
        if record and record["digest"] != run.digest:
            print(f"{row.name} on {path} is from another build of cairn", file=sys.stderr)
    return found


def main() -> None:
    options = parse_options()
    if options.docs:
        report.around_table(PAGE)  # fails now, rather than after the run
    found = results.read(options.results) if options.render else measure(options)
    print(report.markdown(found))
    if options.docs:
        import plot  # only this needs matplotlib

        report.rewrite(PAGE, found)
        plot.write(PLOT, found)


if __name__ == "__main__":
    main()
