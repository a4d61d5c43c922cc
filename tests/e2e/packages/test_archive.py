"""The archives: what they hold, and how they run on glibc 2.28. The Arm one runs under qemu."""

import re
import shlex
import shutil
import ssl
from pathlib import Path
from types import SimpleNamespace

import pytest

from accuracy import TINY_K31, TINY_K31_CASES, ids_flag
from support import old_system
from support.certificates import make_certificate
from support.hosts import mpirun_across, two_hosts
from support.mock_hub import NAME, MockHub
from support.packages import assert_serves_the_default_model, make, needed, readelf
from support.program import Program
from support.ranks import Job, about, environment
from support.scoring import assert_exact, assert_same_answer
from support.server import Server

CASE = TINY_K31_CASES["short"]


def unpack(archive, folder):
    folder.mkdir(parents=True)
    Program("tar")("-xf", archive, "-C", folder, "--strip-components=1")
    return folder


def binaries(top):
    return [path for path in top.rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]


@pytest.fixture(scope="module")
def archives(made):
    """The Arm one comes from the checkout, where CI has compiled it already."""
    return {"x86_64": made.archive, "aarch64": Path(make("archive", "ARCH=aarch64").stdout.strip())}


@pytest.fixture(scope="module")
def native(made, tmp_path_factory):
    return unpack(made.archive, tmp_path_factory.mktemp("native") / "cairn")


@pytest.fixture(scope="module")
def old_x86(made, smollm2, tmp_path_factory):
    folder, shared = tmp_path_factory.mktemp("old-x86"), tmp_path_factory.mktemp("shared")
    old_system.make_root(folder / "root", "x86_64")
    top = unpack(made.archive, shared / "a földer")
    (shared / "link").symlink_to(top / "bin/cairn")
    enter = old_system.enter_script(folder / "root", [shared, TINY_K31, smollm2.parents[2]])
    old_system.write_script(folder / "cairn", f'exec {shlex.join([str(enter), str(shared / "link")])} "$@"')
    cairn = Program(folder / "cairn")
    return SimpleNamespace(
        cairn=cairn, root=folder / "root", seen_root=Path("/"), top=top, run=Program(enter)
    )


@pytest.fixture(scope="module")
def old_arm(archives, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old-arm")
    old_system.make_root(folder / "root", "aarch64")
    top = unpack(archives["aarch64"], folder / "cairn")
    old_system.emulate_loader(top, folder / "root")
    return SimpleNamespace(cairn=Program(top / "bin/cairn"), root=folder / "root", seen_root=folder / "root")


@pytest.fixture(params=["old_x86", "old_arm"])
def old(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_it_holds_every_library_version_and_licence_that_it_needs(archives, tmp_path, machine):
    assert archives[machine].name.endswith(f"-linux-{machine}.tar.gz")
    top = unpack(archives[machine], tmp_path / "top")
    tables = {path: readelf("--version-info", path).partition("Version needs") for path in binaries(top)}
    defined = {path.name: set(re.findall(r"Name: (\S+)", table[0])) for path, table in tables.items()}
    assert "GLIBC_2.17" in defined["libc.so.6"]
    for path, table in tables.items():
        assert set(needed(path)) <= defined.keys(), path
        for library, rows in re.findall(r"File: (\S+)(.*?)(?=File:|\Z)", table[2], re.S):
            assert set(re.findall(r"Name: (\S+)", rows)) <= defined[library], path
    # CANN needs the host's own of the first two, and no part of an older glibc may meet ours.
    assert not {"libstdc++.so.6", "libgcc_s.so.1", "libacl_rt.so"} & defined.keys()
    assert {"libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1", "libresolv.so.2"} <= defined.keys()

    licences = top / "share/doc/cairn/licences"
    packages = dict(row.split("\t")[::2] for row in (licences / "packages.tsv").read_text().splitlines()[1:])
    assert {"glibc", "openssl", "curl", "openmpi", "pmix", "libspng"} <= set(packages.values())
    assert all("copyright" in (licences / f"{name}.txt").read_text().lower() for name in packages)
    assert (licences / "common-licenses/LGPL-2.1").is_file()


def test_the_arm_one_loads_on_pages_of_64_kib(archives, tmp_path):
    """Some of openEuler's kernels have them."""
    for path in binaries(unpack(archives["aarch64"], tmp_path / "top")):
        alignments = re.findall(r"^ *LOAD .* (0x\w+)$", readelf("--program-headers", path), re.M)
        assert min(int(alignment, 16) for alignment in alignments) >= 64 << 10, path


def test_the_old_system_cannot_run_the_bare_program(old_x86):
    libraries = f"LD_LIBRARY_PATH={old_x86.top}/runtime/libraries"
    done = old_x86.run(libraries, old_x86.top / "runtime/programs/cairn", "--version", status=1)
    assert "version `GLIBC_2.34' not found" in done.stderr


def test_it_serves_the_default_model_on_an_old_system(old_x86):
    assert_serves_the_default_model(old_x86.cairn)


@pytest.mark.parametrize("flags", [[], ["--tp", 2]], ids=["one rank", "two ranks"])
@pytest.mark.parametrize("device", ["cpu", "ascend"])
def test_it_gives_the_recorded_answers_on_an_old_system(old, tiny_k31, device, flags, monkeypatch):
    """CANN is the stand-in, linked against the old glibc."""
    monkeypatch.setenv("ASCEND_TOOLKIT_HOME", str(old.seen_root / old_system.CANN_HOME))
    assert "libpthread.so.0" in needed(old.root / old_system.CANN_HOME / "lib64/libstandin_core.so")
    assert_exact(old.cairn, tiny_k31, CASE["ids"], CASE, "--device", device, "--threads", 1, *flags)


@pytest.mark.parametrize("place", ["usr/lib64", "opt/driver"])
def test_cann_finds_the_libraries_that_it_needs_of_the_host(old_x86, tiny_k31, place):
    """In the system's own folder, or through the LD_LIBRARY_PATH that set_env.sh sets."""
    core = old_x86.root / old_system.CANN_HOME / "lib64/libstandin_core.so"
    (old_x86.root / place).mkdir(parents=True, exist_ok=True)
    moved = core.rename(old_x86.root / place / core.name)
    try:
        env = {"LD_LIBRARY_PATH": "/opt/driver", "ASCEND_TOOLKIT_HOME": None}
        answer = old_x86.cairn.json("score", tiny_k31, "--ids", "1,2", "--device", "ascend", env=env)
        assert answer["perplexity"] > 1
    finally:
        moved.rename(core)


def test_it_trusts_the_authorities_of_an_old_system(old_x86, tiny_k31, tmp_path):
    certificate, key = make_certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MockHub({path.name: path.read_bytes() for path in tiny_k31.iterdir() if path.is_file()}, tls) as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": "/tmp/hub", "HF_HUB_CACHE": None}
        assert "set SSL_CERT_FILE" in old_x86.cairn("pull", NAME, env=env, status=1).stderr
        shutil.copy(certificate, old_x86.root / "etc/pki/tls/certs/ca-bundle.crt")
        try:
            path = old_x86.cairn.json("pull", NAME, env=env)["path"]
        finally:
            (old_x86.root / "etc/pki/tls/certs/ca-bundle.crt").unlink()
    assert (old_x86.root / path[1:] / "config.json").read_text() == (tiny_k31 / "config.json").read_text()


def test_on_a_new_system_it_uses_only_the_hosts_glibc(native, tiny_k31):
    with Job() as job, Server(Program(native / "bin/cairn"), tiny_k31, "--tp", 2, env=job.env) as server:
        keeper = job.named("cairn-keeper")
        assert about(server.process.pid, "comm") == "cairn\n"
        assert int(re.search(r"SigBlk:\s*(\w+)", about(keeper, "status"))[1], 16) >> 14 & 1  # SIGTERM
        assert str(native) not in environment(server.process.pid).get("LD_LIBRARY_PATH", "")
        for pid in job.processes():
            loaded = {Path(path) for path in re.findall(r" (/.*\.so[.\d]*)$", about(pid, "maps"), re.M)}
            hosts = {path.name for path in loaded if not path.is_relative_to(native)}
            assert "libc.so.6" in hosts
            assert hosts <= {path.name for path in (native / "runtime/glibc").iterdir()}


def test_its_mpirun_spans_hosts(native, tiny_k31):
    """As over ssh, the other host's PATH does not have the archive. This machine's own orted would also work,
    so each rank tells whose child it is."""
    with Job() as job, two_hosts() as (north, south):
        mpirun = [
            native / "bin/mpirun" if word == "mpirun" else word
            for word in mpirun_across(job, north, south, 1)
        ]
        agent = job.scratch / "go-south"
        agent.write_text(agent.read_text().replace("\nshift\n", "\nshift\nPATH=/usr/bin:/bin\n"))
        flags = [*ids_flag(CASE["ids"]), "--tp", 2, "--precision", "exact", "--greedy", len(CASE["greedy"])]
        env = job.env | job.before_ranks(f"cat /proc/$PPID/cmdline >{job.scratch}/parent-$RANK")
        answer = Program(mpirun[0]).json(
            *mpirun[1:], native / "bin/cairn", "score", tiny_k31, *flags, env=env
        )
        assert_same_answer(answer, CASE)
        assert f"{native}/runtime/programs/orted" in (job.scratch / "parent-1").read_text()


def test_a_folder_that_the_loader_cannot_name_is_refused(native, tmp_path):
    copied = shutil.copytree(native / "bin", tmp_path / "a:b/bin")
    assert "move" in Program(copied / "cairn")("--version", status=1).stderr
