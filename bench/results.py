"""The file of measurements. A run replaces the rows that it measures, and leaves the others.

    {"version": 1, "cpu": NAME, "threads": N, "rows": {ROW: {KERNEL_PATH: RECORD}}}

A record has each round's rate for `cairn` and the `peer`, the errors, and the `cost` and `roofline` of its
own run. Targets and verdicts are not stored: rows.py gives them.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import Record
from rows import ROWS, Row

VERSION = 1
REMEDY = "remove it, or name another file with --results"


def read(path: Path) -> Record:
    try:
        results = json.loads(path.read_text())
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        results = None
    if not isinstance(results, dict) or results.get("version") != VERSION:
        raise SystemExit(f"{path} does not hold results of version {VERSION}; {REMEDY}")
    return results


def resume(path: Path, cpu: str, threads: int) -> Record:
    """The results to which a run on this machine adds."""
    if not path.exists():
        return {"version": VERSION, "cpu": cpu, "threads": threads, "rows": {}}
    results = read(path)
    if (results["cpu"], results["threads"]) != (cpu, threads):
        raise SystemExit(f"{path} was measured on {results['threads']} threads of {results['cpu']}; {REMEDY}")
    return results


def add(path: Path, results: Record, row: Row, kernel_path: str, record: Record) -> None:
    """Writes at once, so that a run that is cut short keeps the rows that it finished."""
    results["rows"].setdefault(row.name, {})[kernel_path] = record
    partial = path.with_suffix(".part")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)


def lines(results: Record) -> Iterator[tuple[Row, str, Record]]:
    """Every row, once for each kernel path. One that was not measured comes once, with an empty record."""
    for row in ROWS:
        for kernel_path, record in sorted(results["rows"].get(row.name, {"": {}}).items()):
            yield row, kernel_path, record


def kernel_paths(results: Record) -> list[str]:
    return sorted({kernel_path for _, kernel_path, record in lines(results) if record})
