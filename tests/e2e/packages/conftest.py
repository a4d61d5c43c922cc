"""What `make test-packages` tests is made once, from a clone that is then deleted."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.packages import make
from support.program import ROOT, Program


def clone_working_tree(folder):
    """A commit of the files as they are now, reached by a URL."""
    git = Program("git")
    origin = folder / "origin.git"
    git("init", "--bare", origin)
    author = ["-c", "user.name=test", "-c", "user.email=test@test"]
    in_origin = ["--git-dir", origin, "--work-tree", ROOT, *author]
    git(*in_origin, "add", "--all", cwd=ROOT)
    git(*in_origin, "commit", "--no-gpg-sign", "--no-verify", "--message", "The working tree", cwd=ROOT)
    git("clone", origin.as_uri(), folder / "clone")
    shutil.rmtree(origin)
    return folder / "clone"


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """`prefix` has had `make install`, and `stage` has had it as DESTDIR, under a strict umask."""
    folder = tmp_path_factory.mktemp("made")
    clone = clone_working_tree(folder)
    made = SimpleNamespace(prefix=folder / "my préfix", stage=folder / "a $stage's")
    make("install", f"PREFIX={made.prefix}/", "MPI=ON", cwd=clone)
    if os.geteuid() == 0:  # as if a user had built it, and then used sudo
        shutil.chown(clone / "build", "nobody")
    make("install", f"DESTDIR={made.stage}", "PREFIX=/opt/cairn", cwd=clone, umask="077")
    made.owners_of_build = {path.lstat().st_uid for path in [clone / "build", *clone.glob("build/**/*")]}
    for target in ("deb", "archive"):
        setattr(made, target, Path(shutil.move(make(target, cwd=clone).stdout.strip(), folder)))
    assert Program("git")("status", "--porcelain", cwd=clone).stdout == ""
    shutil.rmtree(clone)
    return made
