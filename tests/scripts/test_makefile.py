"""The Makefile and the package installer, with stand-ins for the programs that they call."""

import re
import shutil

import pytest

from support.program import ROOT, Program

install_packages = Program(ROOT / "scripts/install-packages")


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def make_run(tmp_path):
    """Runs `make run` and returns the arguments that reached cairn."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    write_program(tmp_path / "scripts/install-packages", "")
    write_program(tmp_path / "scripts/build", "")
    write_program(tmp_path / "build/cairn", 'printf "%s\\0" "$@"')
    outer = dict.fromkeys(["MODEL", "PROMPT", "PORT", "MAKEFLAGS", "MAKELEVEL"])
    return lambda *args: Program("make")("run", *args, cwd=tmp_path, env=outer).stdout.split("\0")[:-1]


def test_run_serves_a_default_model(make_run):
    assert make_run() == ["serve", "--port", "8080", "--", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    assert make_run("PORT=0", "MODEL=my model") == ["serve", "--port", "0", "--", "my model"]


@pytest.mark.parametrize(
    "text", ['it\'s "$5", or $HOME; `date` #1 \\ 50% *', "$(shell echo no) ${PWD} $(", "--help", "é\n中 a=b"]
)
def test_a_prompt_stays_text(make_run, text):
    assert make_run(f"MODEL=my {text}", f"PROMPT={text}") == ["run", "--", f"my {text}", text]


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ([], 0, "cannot\nSo this build will run on one rank only. .*\n.* -DCAIRN_MPI=AUTO\n"),
        (["MPI=OFF"], 0, "build cairn -DCAIRN_MPI=OFF\n"),
        (["MPI=ON"], 2, "cannot\nmake: .*\n"),
    ],
)
def test_a_build_goes_on_without_mpi_unless_it_is_wanted(tmp_path, flags, status, said):
    shutil.copy(ROOT / "Makefile", tmp_path)
    write_program(tmp_path / "scripts/install-packages", '[ "$1" != ranks ] || { echo cannot >&2; exit 1; }')
    write_program(tmp_path / "scripts/build", 'echo "$@" >&2')
    outer = dict.fromkeys(["WERROR", "MAKEFLAGS", "MAKELEVEL"])
    assert re.fullmatch(said, Program("make")(*flags, cwd=tmp_path, env=outer, status=status).stderr)


@pytest.mark.parametrize(("failing", "status"), [("none", 0), ("bench/million.py", 2)])
def test_every_long_benchmark_runs_and_one_that_fails_is_named(tmp_path, failing, status):
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name in ("install-packages", "python-packages", "build"):
        write_program(tmp_path / "scripts" / name, "")
    write_program(tmp_path / "build/venv/bin/python", f'echo "$@"; [ "$1" != {failing} ]')
    outer = dict.fromkeys(["MAKEFLAGS", "MAKELEVEL"])
    done = Program("make")("bench-long", "BENCH_FLAGS=--threads=1", cwd=tmp_path, env=outer, status=status)
    scripts = [f"bench/{name}.py" for name in ("depth", "million", "streaming", "real_geometry")]
    assert done.stdout.split() == [word for script in scripts for word in (script, "--threads=1")]
    assert (f"These failed: {failing}\n" in done.stderr) == bool(status)


@pytest.fixture
def machine(tmp_path):
    """A PATH whose user is not root, and which has clang-format but not clang-tidy."""
    for name in ("dirname", "env", "cp", "true"):
        (tmp_path / name).symlink_to(shutil.which(name))
    write_program(tmp_path / "id", "echo 1000")
    write_program(tmp_path / "clang-format", "")
    return tmp_path


def test_nothing_is_installed_when_nothing_is_missing(machine):
    write_program(machine / "clang-tidy", "")
    assert install_packages("lint", env={"PATH": machine}).stderr == ""


def test_without_apt_the_missing_packages_are_named(machine):
    message = install_packages("lint", env={"PATH": machine}, status=1).stderr
    assert "missing: clang-tidy\n" in message
    assert "no apt-get" in message


def test_with_dnf_the_missing_packages_have_its_names(machine):
    write_program(machine / "dnf", "exit 9")
    write_program(machine / "pkg-config", '[ "$2" != oniguruma ] && [ "$2" != ompi-c ]')
    write_program(machine / "cc", "")
    message = install_packages("libraries", "ranks", env={"PATH": machine, "CC": None}, status=1).stderr
    assert message.endswith(" dnf install oniguruma-devel openmpi-devel openmpi\n")
    assert "/usr/lib64/openmpi/bin" in message


def test_the_manual_names_every_dnf_package():
    [listed] = re.findall(r"^dnf install ((?:.*\\\n)*.*)", (ROOT / "docs/install.md").read_text(), re.M)
    purposes = ["make", "compiler", "libraries", "ranks", "download", "documents"]
    assert listed.replace("\\", "").split() == install_packages("--list", "--dnf", *purposes).stdout.split()


def test_without_root_the_command_is_given(machine):
    write_program(machine / "apt-get", "exit 9")
    assert "apt-get install clang-tidy\n" in install_packages("lint", env={"PATH": machine}, status=1).stderr


def test_only_the_missing_packages_are_installed_through_sudo(machine):
    write_program(machine / "sudo", '[ "$1" = -n ] && shift; AS=root "$@"')
    write_program(
        machine / "apt-get", 'echo "$AS $DEBIAN_FRONTEND $*" >"$PATH/log"; cp "$PATH/id" "$PATH/clang-tidy"'
    )
    install_packages("lint", env={"PATH": machine})
    call = (machine / "log").read_text()
    assert call.startswith("root noninteractive ")
    assert call.endswith(" install -y --no-install-recommends clang-tidy\n")
