"""Runs clang-tidy on every C file, in parallel, with the flags of the first build that compiles it.

A file that passed is not checked again until it, a header that it reads, its flags or the
settings change.
"""

import argparse
import hashlib
import json
import os
import platform
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ("src", "tests", "bench")
PASSED = ROOT / "build" / "tidy-passed"


@dataclass
class Unit:
    source: Path
    build: Path
    command: list[str]


def read_units(builds: list[Path]) -> dict[Path, Unit]:
    units: dict[Path, Unit] = {}
    for build in builds:
        for entry in json.loads((build / "compile_commands.json").read_text()):
            source = Path(entry["file"]).resolve()
            units.setdefault(source, Unit(source, build, shlex.split(entry["command"])))
    return units


def fingerprint(unit: Unit, settings: bytes) -> str | None:
    """A digest of all that the verdict depends on, or None if the file cannot be preprocessed."""
    at = unit.command.index("-o")
    command = [*unit.command[:at], *unit.command[at + 2 :], "-M"]
    rule = subprocess.run(command, cwd=unit.build, capture_output=True, text=True, check=False)
    if rule.returncode != 0:
        return None
    digest = hashlib.sha256(settings + shlex.join(command).encode())
    for name in shlex.split(rule.stdout.replace("\\\n", " ").replace("'", "\\'"))[1:]:
        digest.update((unit.build / name).read_bytes())
    return digest.hexdigest()


def check(unit: Unit, settings: bytes) -> bool:
    key = fingerprint(unit, settings)
    if key and (PASSED / key).exists():
        return True
    command = ["clang-tidy", "--quiet", f"-p={unit.build}", "--extra-arg=-Wno-unknown-warning-option"]
    done = subprocess.run([*command, unit.source], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, end="", flush=True)
    elif key:
        (PASSED / key).touch()
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", type=Path, nargs="+", help="folders that hold a compile_commands.json")
    units = read_units(parser.parse_args().builds)

    sources = {path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.c")}
    if platform.machine() != "x86_64":
        sources -= set((ROOT / "src/kernels/x86").glob("*.c"))
    unbuilt = sources - units.keys()
    for source in sorted(unbuilt):
        print(f"{source}: no build compiles this file, so it cannot be checked")

    settings = subprocess.check_output(["clang-tidy", "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    PASSED.mkdir(parents=True, exist_ok=True)
    longest_first = sorted(sources - unbuilt, key=lambda source: -source.stat().st_size)
    with ThreadPoolExecutor(int(os.environ.get("JOBS") or len(os.sched_getaffinity(0)))) as pool:
        verdicts = list(pool.map(lambda source: check(units[source], settings), longest_first))
    return 0 if all(verdicts) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
