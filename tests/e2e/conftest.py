"""Fixtures of the end-to-end tests.

CAIRN_BUILD     the build folder under test (default: build/)
CAIRN_SMOLLM2   a folder that holds SmolLM2-135M-Instruct (default: `cairn pull` fetches it)
CAIRN_SMOLVLM   the same for SmolVLM-256M-Instruct
CAIRN_TEST_DEVICE   `ascend` runs only the tests of servers, and those on the stand-in (default: cpu)
"""

import functools
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from accuracy import SMOLLM2, SMOLVLM, TINY_K31
from checkpoint_files import write_json
from make_slice import K31_PRO, k31_config
from support.device import IS_CPU
from support.program import ROOT, Program
from support.server import Server

BUILD = ROOT / os.environ.get("CAIRN_BUILD", "build")

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# A shell starts background jobs with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def cairn(build_dir):
    path = build_dir / "cairn"
    if not path.is_file():
        pytest.exit(f"{path} is missing; run `make`, or set CAIRN_BUILD to a build folder", returncode=1)
    return Program(path)


@pytest.fixture(scope="session")
def tiny_k31():
    return TINY_K31


def trained_model(cairn, name, variable):
    """Where the hub is out of reach its tests are skipped, except in CI."""
    if folder := os.environ.get(variable):
        return Path(folder).resolve()
    try:
        return Path(cairn.json("pull", name, timeout=1800)["path"])
    except AssertionError as failure:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"cannot fetch {name}; set {variable} to a folder that holds it. {failure}")


@pytest.fixture(scope="session")
def smollm2(cairn):
    return trained_model(cairn, SMOLLM2, "CAIRN_SMOLLM2")


@pytest.fixture(scope="session")
def smolvlm(cairn):
    return trained_model(cairn, SMOLVLM, "CAIRN_SMOLVLM")


@pytest.fixture(scope="session")
def shared_data():
    """Kimi's published tokenizer and configs, which are not ours to distribute."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs Kimi's published files in {folder}")
    return folder


@pytest.fixture(scope="session")
def tiny_k3(tmp_path_factory):
    """tiny-k31 without its indexers, which makes it a Kimi K3."""
    folder = shutil.copytree(TINY_K31, tmp_path_factory.mktemp("tiny-k3"), dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    del config["text_config"]["dsa_config"]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="session")
def k31_pro(tmp_path_factory):
    """The real model's config."""
    folder = tmp_path_factory.mktemp("k31-pro")
    write_json(folder / "config.json", k31_config(K31_PRO))
    return folder


@pytest.fixture(scope="session")
def tiny_server(cairn, tiny_k31):
    with Server(cairn, tiny_k31) as server:
        yield server


@pytest.fixture(scope="session")
def smol_server(cairn, smollm2):
    with Server(cairn, smollm2) as server:
        yield server


@functools.cache
def cpu_paths():
    return Program(BUILD / "cairn").json("doctor", status=None)["cpu_paths"]


def pytest_generate_tests(metafunc):
    """A test that takes `cpu` runs once for each value of CAIRN_CPU that this machine allows."""
    if "cpu" in metafunc.fixturenames:
        assert "scalar" in cpu_paths()
        metafunc.parametrize("cpu", cpu_paths() if IS_CPU else cpu_paths()[:1])


def starts_servers(item):
    """On whichever device: Ascend's own tests choose theirs."""
    if item.path.name.startswith("test_ascend"):
        return False
    return hasattr(item.module, "Server") or {"server", "tiny_server", "smol_server"} & set(item.fixturenames)


def mark_long(items):
    lines = (ROOT / "tests" / "e2e" / "long.txt").read_text().splitlines()
    starts = [re.escape(line).replace(r"\*", ".*") for line in lines if line and not line.startswith("#")]
    pattern = re.compile(f"tests/e2e/({'|'.join(starts)})")
    for item in items:
        if pattern.match(item.nodeid):
            item.add_marker(pytest.mark.long)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    mark_long(items)
    if IS_CPU:
        return
    config.hook.pytest_deselected(items=[item for item in items if not starts_servers(item)])
    items[:] = filter(starts_servers, items)
    for item in items:
        if "smol" in " ".join([item.name, *item.fixturenames]):
            item.add_marker(pytest.mark.slow_on_standin)
        if mark := item.get_closest_marker("cpu_only"):
            item.add_marker(pytest.mark.skip(reason=f"only on the CPU: {mark.args[0]}"))
