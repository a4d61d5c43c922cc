"""The samples of stored formats: tests/compat/samples/NAME/VERSION, as the release that had it wrote them."""

import json
import re
import shutil

from compat.facts import RECORD

SAMPLES = RECORD / "samples"
LATER = 99


def versions_of(name):
    return sorted(int(path.name) for path in (SAMPLES / name).glob("[0-9]*"))


def newest(name):
    return SAMPLES / name / str(versions_of(name)[-1])


def copy_of(name, version, folder):
    return shutil.copytree(SAMPLES / name / str(version), folder, symlinks=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_json(path):
    return json.loads(path.read_text())


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def edit_json(path, **members):
    write_json(path, read_json(path) | members)


def assert_holds(value, wanted, path=""):
    """Objects may have more members."""
    if isinstance(wanted, dict) and isinstance(value, dict):
        for name, member in wanted.items():
            assert name in value, f"{path}.{name} is lost"
            assert_holds(value[name], member, f"{path}.{name}")
    elif isinstance(wanted, list) and isinstance(value, list) and len(value) == len(wanted):
        for i, item in enumerate(wanted):
            assert_holds(value[i], item, f"{path}[{i}]")
    else:
        assert value == wanted, f"{path} was {wanted!r}, and is now {value!r}"


class Format:
    """A kind of file. Its methods take a folder that holds a sample, which they may change."""

    name = None

    def __init__(self, cairn, model):
        self.cairn, self.model = cairn, model

    def make(self, folder):
        """Has the program write a sample."""
        raise AssertionError(f"users write {self.name} files; write the sample of its new version yourself")

    def check(self, folder):
        """Asserts that the program opens all of it."""
        raise NotImplementedError

    def make_later(self, folder):
        """Gives it the version LATER, and if it can, content that today's program does not know."""
        raise NotImplementedError

    def complaint(self, folder):
        """What the program says when it is given that, and would write to it."""
        raise NotImplementedError

    def version_today(self, folder):
        """Asserts that a later file is refused in plain words and left alone. The words give the version."""
        copy_of(self.name, versions_of(self.name)[-1], folder)
        self.make_later(folder)
        before = contents(folder)
        said = self.complaint(folder)
        assert before.items() <= contents(folder).items(), f"a later {self.name} was changed"
        found = re.search(rf"has format {LATER}, but this cairn reads up to (\d+); use a newer cairn", said)
        assert found, said
        return int(found[1])
