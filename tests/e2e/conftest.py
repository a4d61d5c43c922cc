"""Fixtures of the end-to-end tests.

CAIRN_BUILD     the build folder under test (default: build/)
CAIRN_SMOLLM2   a folder that holds SmolLM2-135M-Instruct (default: `cairn pull` fetches it)
"""

import os
from pathlib import Path

import pytest

from accuracy import SMOLLM2, TINY_K31
from support.program import ROOT, Program

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def build_dir():
    return ROOT / os.environ.get("CAIRN_BUILD", "build")


@pytest.fixture(scope="session")
def cairn(build_dir):
    path = build_dir / "cairn"
    if not path.is_file():
        pytest.exit(f"{path} is missing; run `make`, or set CAIRN_BUILD to a build folder", returncode=1)
    return Program(path)


@pytest.fixture(scope="session")
def tiny_k31():
    return TINY_K31


@pytest.fixture(scope="session")
def smollm2(cairn):
    """A real trained model. Where the hub is out of reach its tests are skipped, except in CI."""
    if folder := os.environ.get("CAIRN_SMOLLM2"):
        return Path(folder).resolve()
    try:
        return Path(cairn.json("pull", SMOLLM2, timeout=1800)["path"])
    except AssertionError as failure:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"cannot fetch {SMOLLM2}; set CAIRN_SMOLLM2 to a folder that holds it. {failure}")


@pytest.fixture(scope="session")
def shared_data():
    """Kimi's published tokenizer and configs, which are not ours to distribute."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs Kimi's published files in {folder}")
    return folder
