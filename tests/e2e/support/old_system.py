"""A host with glibc 2.28, laid out as openEuler 20.03 is.

Its C library is that of conda-forge's sysroot, for x86-64 and for Arm. It has a shell and coreutils, and no
other library.
"""

import functools
import shlex
import shutil

from support.program import ROOT, Program
from support.tools import tool

FOLDER = ROOT / "build/old-system"
PACKAGES = ["sysroot_linux-64=2.28", "sysroot_linux-aarch64=2.28", "bash", "coreutils"]
CANN_HOME = "usr/local/Ascend/ascend-toolkit/latest"


@functools.cache
def programs():
    folder, done = FOLDER / "programs", FOLDER / "programs/packages"
    if not done.exists() or done.read_text().split() != PACKAGES:
        shutil.rmtree(folder, ignore_errors=True)
        env = {"MAMBA_ROOT_PREFIX": FOLDER / "mamba", "MAMBA_REGISTER_ENVS": "false"}
        channel = ["--override-channels", "--channel", "conda-forge"]
        tool("micromamba")("create", "--yes", "--prefix", folder, *channel, *PACKAGES, env=env, timeout=1800)
        (folder / "bin/sh").symlink_to("bash")
        done.write_text(" ".join(PACKAGES))
    return folder


def sysroot(machine):
    return programs() / f"{machine}-conda-linux-gnu/sysroot"


def build_standin(machine):
    """Debian's compiler would find its own C library first, whatever the sysroot."""
    root, folder = sysroot(machine), FOLDER / f"standin-{machine}"
    flags = [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-isystem{root}/usr/include"]
    options = [f"-DCMAKE_C_COMPILER={machine}-linux-gnu-gcc", f"-DCMAKE_C_FLAGS={shlex.join(flags)}"]
    Program(ROOT / "scripts/build")(folder, "all", "-S", "tests/e2e/packages/standin", *options, timeout=1800)
    return folder / "ascend-standin"


def make_root(root, machine):
    shutil.copytree(sysroot(machine) / "lib64", root / "usr/lib64", symlinks=True)
    shutil.copytree(build_standin(machine), root / CANN_HOME)
    for folder in ("etc/pki/tls/certs", "tmp"):
        (root / folder).mkdir(parents=True)
    (root / "lib64").symlink_to("usr/lib64")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")


def write_script(path, text):
    path.write_text(f"#!/bin/sh\nset -e\n{text}\n")
    path.chmod(0o755)


def enter_script(root, folders):
    """Returns a script that runs its arguments in an x86-64 root, where it also sees these folders."""
    for name in ("bin", "usr/bin"):
        (root / name).symlink_to(programs() / "bin")
    seen = ["/dev", "/proc", "/sys", programs(), *folders]
    mounts = f'for f in {shlex.join(map(str, seen))}; do mkdir -p "$0$f"; mount --rbind "$f" "$0$f"; done'
    inside = f'{mounts}; exec unshare --root "$0" env -u SSL_CERT_FILE -u SSL_CERT_DIR -u REQUESTS_CA_BUNDLE \
        -u CURL_CA_BUNDLE -u TMPDIR PATH=/usr/bin "$@"'
    script = root.with_name("enter")
    write_script(
        script, f'exec unshare --map-root-user --mount sh -ec {shlex.join([inside, str(root)])} "$@"'
    )
    return script


def emulate_loader(archive, root):
    """Runs an Arm archive under qemu, where it sees `root` before this machine's files."""
    [loader] = (archive / "runtime/glibc").glob("ld-linux-*")
    real = loader.rename(archive / loader.name)
    write_script(loader, f'exec qemu-aarch64 -cpu neoverse-n1 -L {shlex.join([str(root), str(real)])} "$@"')
