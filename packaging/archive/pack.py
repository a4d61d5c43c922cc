"""Packs a build as an archive that needs no library of its host, and prints the archive's path.

    bin/                 launchers of cairn, mpirun and orted; cairn-mpirun
    runtime/programs/    what they launch
    runtime/libraries/   every library that those need, but glibc
    runtime/glibc/       the loader and all of glibc's libraries, for a host whose own are older
    runtime/etc, usr     Open MPI's settings, messages and plugins, laid out as in Debian
    share/doc/cairn/     the manual, and in licences/ those of all that is carried

The libraries come from the Debian or Ubuntu system that the build was made against.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LAUNCHER = Path(__file__).with_name("launcher")
MPI_PROGRAMS = {"mpirun": "usr/bin/orterun", "orted": "usr/bin/orted"}
MPI_DATA = [
    "etc/openmpi/openmpi-*",
    "usr/share/openmpi/help-*",
    "usr/lib/*/pmix2/share/pmix/help-*",
]
MPI_PLUGINS = ["usr/lib/*/openmpi/lib/openmpi3/mca_*.so", "usr/lib/*/pmix2/lib/pmix/*.so"]
# Plugins that need a fabric's drivers, which must match the host's; and those of OpenSHMEM and MPI-IO.
UNWANTED = re.compile(r"lib(uc[pst]|fabric|ibverbs|psm|oshmem|mca_common_ompio)")


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})


def needed(binary: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", output("readelf", "--dynamic", binary))


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


class System:
    """A Debian system: this one, or one that scripts/arm-sysroot has unpacked."""

    def __init__(self, root: Path, machine: str) -> None:
        self.root = root
        self.library_folders = [root / folder / f"{machine}-linux-gnu" for folder in ("usr/lib", "lib")]
        self.owners = {
            self.real(line): listing.stem
            for listing in (root / "var/lib/dpkg/info").glob("*.list")
            for line in listing.read_text(errors="replace").splitlines()
            if re.search(r"\.so|mpi|pmix|/orte", line)
        }

    def real(self, path: str) -> Path:
        """A package may list as /lib what lies in /usr/lib."""
        return self.root / re.sub(r"^/(usr/)?(?=lib|bin)", "usr/", path).lstrip("/")

    def owner(self, path: Path) -> str:
        package = self.owners.get(self.real(f"/{path.resolve().relative_to(self.root)}"))
        return package or sys.exit(f"{path} belongs to no package, so its licence is unknown")

    def library(self, soname: str) -> Path:
        found = (folder / soname for folder in self.library_folders if (folder / soname).exists())
        return next(found, None) or sys.exit(f"{soname} is not in {self.library_folders[0]}")

    def files(self, patterns: list[str]) -> list[Path]:
        return sorted(path for pattern in patterns for path in self.root.glob(pattern))

    def describe(self, package: str, fields: str) -> str:
        return output("dpkg-query", f"--admindir={self.root}/var/lib/dpkg", "--show", "-f", fields, package)


class Archive:
    def __init__(self, top: Path, system: System) -> None:
        self.top, self.runtime, self.system = top, top / "runtime", system
        self.packages: set[str] = set()
        self.sonames: set[str] = set()

    def carry(self, source: Path, place: str | Path) -> None:
        copy(source, self.runtime / place)
        self.packages.add(self.system.owner(source))

    def carry_needs(self, binary: Path) -> None:
        for soname in needed(binary):
            if soname not in self.sonames:
                self.sonames.add(soname)
                self.carry(self.system.library(soname), f"libraries/{soname}")
                self.carry_needs(self.system.library(soname))

    def carry_glibc(self) -> str:
        """Returns its minor version. All of it goes: the host's libpthread cannot work with our libc."""
        libc = self.system.library("libc.so.6")
        package = self.system.owner(libc)
        for path in libc.parent.glob("*.so.*"):
            if self.system.owners.get(self.system.real(f"/{path.relative_to(self.system.root)}")) == package:
                self.carry(path, f"glibc/{path.name}")
                self.sonames.add(path.name)
        return re.split(r"\D", self.system.describe(package, "${Version}"))[1]

    def carry_mpi(self) -> None:
        root = self.system.root
        for name, path in MPI_PROGRAMS.items():
            if not (root / path).exists():
                sys.exit(f"{root / path} is missing; the archive can carry only Open MPI 4, as Debian 12 has")
            self.carry(root / path, f"programs/{name}")
            self.carry_needs(root / path)
        for file in self.system.files(MPI_DATA):
            self.carry(file, file.relative_to(root))
        for plugin in self.system.files(MPI_PLUGINS):
            if not any(map(UNWANTED.match, needed(plugin))):
                self.carry(plugin, plugin.relative_to(root))
                self.carry_needs(plugin)

    def write_launchers(self, host_loader: str, glibc_minor: str) -> None:
        text = (
            LAUNCHER.read_text().replace("@HOST_LOADER@", host_loader).replace("@GLIBC_MINOR@", glibc_minor)
        )
        for program in (self.runtime / "programs").iterdir():
            (self.top / "bin" / program.name).write_text(text)
            (self.top / "bin" / program.name).chmod(0o755)

    def write_licences(self) -> None:
        folder = self.top / "share/doc/cairn/licences"
        shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")
        rows = ["Package\tVersion\tSource package\tSource version\n"]
        for package in sorted(self.packages):
            name = package.partition(":")[0]
            copy(self.system.root / "usr/share/doc" / name / "copyright", folder / f"{name}.txt")
            fields = "${Package}\t${Version}\t${source:Package}\t${source:Version}\n"
            rows.append(self.system.describe(package, fields))
        (folder / "packages.tsv").write_text("".join(rows))


def assemble(top: Path, build: Path, root: Path) -> str:
    """Returns the machine that the build is for."""
    os.environ.pop("DESTDIR", None)
    for component in ("program", "manual"):
        output("cmake", "--install", build, "--prefix", top, "--component", component, "--strip")
    program = top / "runtime/programs/cairn"
    program.parent.mkdir(parents=True)
    (top / "bin/cairn").rename(program)
    headers = output("readelf", "--file-header", "--program-headers", program)
    machine = "aarch64" if "AArch64" in headers else "x86_64"
    [host_loader] = re.findall(r"interpreter: (.*)\]", headers)

    archive = Archive(top, System(root, machine))
    glibc_minor = archive.carry_glibc()
    archive.carry_needs(program)
    if any(soname.startswith("libmpi.") for soname in archive.sonames):
        archive.carry_mpi()
    archive.write_launchers(host_loader, glibc_minor)
    archive.write_licences()
    return machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path, help="a build folder")
    parser.add_argument("--root", type=Path, default=Path("/"), help="the sysroot of a cross build")
    parser.add_argument("--output", type=Path, default=Path("build/packages"), help="the folder to write to")
    args = parser.parse_args()
    if not (args.root / "var/lib/dpkg/status").exists():
        sys.exit("An archive can be made only on Debian or Ubuntu. It then runs on other systems.")

    os.umask(0o022)
    args.output.mkdir(parents=True, exist_ok=True)
    [version] = re.findall(
        r"^CMAKE_PROJECT_VERSION:\w+=(.*)", (args.build / "CMakeCache.txt").read_text(), re.M
    )
    with tempfile.TemporaryDirectory(dir=args.output) as folder:
        work = Path(folder).resolve()
        name = f"cairn-{version}-linux-{assemble(work / 'top', args.build, args.root.resolve())}"
        (work / "top").rename(work / name)
        output("tar", "-czf", work / "packed", "--sort=name", "--owner=0", "--group=0", "-C", work, name)
        print((work / "packed").replace(args.output / f"{name}.tar.gz").resolve())


if __name__ == "__main__":
    main()
