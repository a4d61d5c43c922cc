"""The Debian package, installed by dpkg in a folder that has this machine's list of packages."""

import os
import re
import shutil

import pytest

from support.packages import assert_serves_the_default_model, files_in, needed
from support.program import ROOT, Program


class Root:
    def __init__(self, path):
        self.path = path
        (path / "var/lib/dpkg").mkdir(parents=True)
        shutil.copy("/var/lib/dpkg/status", path / "var/lib/dpkg")

    def dpkg(self, *arguments):
        """The package's scripts then change only what is under DPKG_ROOT."""
        confined = [f"--root={self.path}", "--force-script-chrootless", f"--log={self.path}/var/log"]
        as_root = ["--user", "--map-root-user", "dpkg"]
        return Program("unshare")(
            *as_root, *confined, *arguments, env={"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
        )


@pytest.fixture
def root(made, tmp_path):
    root = Root(tmp_path)
    root.dpkg("--install", made.deb)
    return root


@pytest.mark.usefixtures("smollm2")
def test_it_serves_the_default_model(root, monkeypatch):
    monkeypatch.chdir(root.path)
    assert_serves_the_default_model(Program(root.path / "usr/bin/cairn"))


def test_it_depends_on_all_that_it_loads_and_starts(made, root):
    depends = Program("dpkg-deb")("--field", made.deb, "Depends").stdout
    names = set(re.findall(r"(?:^|, )([^ ,\n]+)", depends))
    provided = {path.rpartition("/")[2] for path in Program("dpkg")("--listfiles", *names).stdout.split()}
    for binary in ("usr/bin/cairn", "usr/lib/libcairn.so"):
        assert {*needed(root.path / binary), "mpirun.openmpi", "update-ca-certificates"} <= provided
    assert [name for name in names if name.endswith("-dev")] == []


def test_the_units_have_their_user_and_settings_but_are_not_enabled(root):
    assert re.search(r"^cairn:", (root.path / "etc/passwd").read_text(), re.M)
    unit = (root.path / "usr/lib/systemd/system/cairn-gateway.service").read_text()
    for path in ["usr/bin/cairn", "etc/cairn/cairn.env", "etc/cairn/gateway.json"]:
        assert re.search(f'[ ="]/{path}', unit)
        assert (root.path / path).is_file()
    assert (root.path / "etc/cairn/cairn.env").stat().st_mode & 0o777 == 0o600
    assert not (root.path / "etc/systemd").exists()
    assert (root.path / "usr/share/doc/cairn/copyright").read_text() == (ROOT / "LICENSE").read_text()


def test_settings_outlast_an_upgrade_and_a_removal_but_not_a_purge(made, root):
    settings = root.path / "etc/cairn/cairn.env"
    settings.write_text("CAIRN_MODEL=mine\n")
    enabled = root.path / "etc/systemd/system/multi-user.target.wants/cairn-server@8081.service"
    enabled.parent.mkdir(parents=True)
    enabled.symlink_to("/usr/lib/systemd/system/cairn-server@.service")
    root.dpkg("--install", made.deb)
    root.dpkg("--remove", "cairn")
    assert settings.read_text() == "CAIRN_MODEL=mine\n"
    root.dpkg("--purge", "cairn")
    assert [name for name in files_in(root.path) if "cairn" in name] == []
