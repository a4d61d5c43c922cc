"""`make install` and `make uninstall`, and programs that use the installed libcairn."""

import re
import shutil

import pytest

from accuracy import TINY_K31_CASES
from support.packages import assert_serves_the_default_model, files_in, make, needed, readelf
from support.program import ROOT, Program
from support.scoring import assert_exact
from support.tools import tool

LIBRARY_MANUAL = (ROOT / "docs/library.md").read_text()


@pytest.fixture
def installed(made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Program(made.prefix / "bin/cairn")


@pytest.mark.usefixtures("smollm2")
def test_it_serves_the_default_model(installed):
    assert_serves_the_default_model(installed)


def test_it_starts_ranks_and_knows_the_hardware(installed, cairn, tiny_k31):
    case = TINY_K31_CASES["short"]
    assert_exact(installed, tiny_k31, case["ids"], case, "--tp", 2)
    plan = ("plan", tiny_k31, "--hardware", "ascend-a3")
    assert installed.json(*plan) == cairn.json(*plan)


def test_nothing_of_the_tests_or_the_build_is_installed(made):
    top = made.stage / "opt/cairn"
    assert {
        re.sub(r"(\.\d+){3}$", ".X", name) for name in files_in(top) if not name.startswith("share/doc/")
    } == {
        "bin/cairn",
        "bin/cairn-mpirun",
        "include/cairn.h",
        "lib/cmake/cairn/cairn-config.cmake",
        "lib/cmake/cairn/cairn-config-release.cmake",
        "lib/cmake/cairn/cairn-config-version.cmake",
        "lib/libcairn.so",
        "lib/libcairn.so.0",
        "lib/libcairn.so.X",
        "lib/pkgconfig/cairn.pc",
        "lib/systemd/system/cairn-gateway.service",
        "lib/systemd/system/cairn-server@.service",
        "lib/sysusers.d/cairn.conf",
        "share/cairn/installed-files",
    }
    for binary in ("bin/cairn", "lib/libcairn.so"):
        assert str(made.stage.parent) not in readelf("--dynamic", top / binary).replace(str(top), "")
    assert [path for path in top.rglob("*") if not path.stat().st_mode & 0o004] == []


def test_the_build_stays_its_owners(made):
    assert len(made.owners_of_build) == 1


def test_staged_files_name_the_prefix_and_not_the_stage(made):
    lib = made.stage / "opt/cairn/lib"
    assert (lib / "pkgconfig/cairn.pc").read_text().startswith("prefix=/opt/cairn\n")
    assert (
        '\nExecStart="/opt/cairn/bin/cairn" serve '
        in (lib / "systemd/system/cairn-server@.service").read_text()
    )


def test_systemd_finds_the_program_of_the_installed_units(made, tmp_path):
    for unit in (made.prefix / "lib/systemd/system").iterdir():
        shutil.copy(unit, tmp_path / unit.name.replace("@", "@8081"))
    done = tool("systemd-analyze")("verify", "--man=no", *tmp_path.iterdir())
    assert "cairn" not in done.stdout + done.stderr


def test_uninstall_needs_no_build_and_leaves_other_files(made, tmp_path):
    stage = shutil.copytree(made.stage, tmp_path / made.stage.name, symlinks=True)
    others = {"opt/cairn/bin/other", "opt/cairn/share/doc/cairn/docs/notes.txt"}
    for name in others:
        (stage / name).touch()
    command = ("uninstall", f"DESTDIR={stage}", "PREFIX=/opt/cairn")
    make(*command)
    assert files_in(stage) == others
    assert not (stage / "opt/cairn/lib/cmake/cairn").exists()
    assert "Nothing is installed" in make(*command, status=2).stderr


@pytest.mark.parametrize(("prefix", "words"), [("~/.local", "absolute path"), ("/a;b", "semicolon")])
def test_a_prefix_that_cannot_work_is_refused(tmp_path, prefix, words):
    done = Program(ROOT / "packaging/install")(prefix, env={"DESTDIR": tmp_path}, cwd=tmp_path, status=1)
    assert words in done.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("way", ["pkg-config", "CMake"])
def test_the_example_builds_as_the_manual_says(made, cairn, smollm2, tmp_path, way):
    # A shell splits what pkg-config prints at spaces, so that way gets the prefix that has none.
    prefix = made.prefix if way == "CMake" else shutil.copytree(made.stage, tmp_path / "root") / "opt/cairn"
    env = {"CMAKE_PREFIX_PATH": prefix}
    if way == "pkg-config":
        lib = prefix / "lib"
        env = {"PKG_CONFIG_PATH": lib / "pkgconfig", "PKG_CONFIG_SYSROOT_DIR": tmp_path / "root"}
        env["LD_LIBRARY_PATH"] = lib
    shutil.copytree(prefix / "share/doc/cairn/examples", tmp_path / "examples")
    [commands] = re.findall(rf"^With {way}.*?```sh\n(.*?)```", LIBRARY_MANUAL, re.M | re.S)
    printed = Program("sh")("-ec", commands, cwd=tmp_path, env=env).stdout

    flags = ("--max-tokens", 32, "--temperature", 0, "--quantize", "q8")
    answer = cairn.json("run", smollm2, "What is the capital of France?", *flags)["text"]
    assert "Paris" in answer
    assert printed.endswith(answer + "\n")
    [program] = tmp_path.rglob("ask")
    assert "libcairn.so.0" in needed(program)


def test_shellcheck_accepts_the_scripts():
    files = [path for path in (ROOT / "packaging").rglob("*") if path.is_file()]
    tool("shellcheck")(*(path for path in files if path.read_bytes().startswith(b"#!")))
