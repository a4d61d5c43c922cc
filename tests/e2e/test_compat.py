"""Today's program keeps the promises of docs/compatibility.md, by the record in tests/compat."""

import re
import warnings

import pytest

from compat import surface
from compat.facts import RECORD, RECORD_COMMAND, RELEASE
from compat.formats import FORMATS
from compat.samples import SAMPLES, copy_of, versions_of
from support.program import ROOT


@pytest.mark.parametrize("survey", surface.SURVEYS, ids=lambda survey: survey.__name__)
def test_all_that_was_offered_is_still_there(survey, build_dir, tmp_path):
    lost = []
    for name, (found, recorded) in surface.take(survey, build_dir, tmp_path).items():
        assert recorded, f"{name} has no record; run {RECORD_COMMAND}"
        lost += [f"{name}.txt: {line}" for line in (recorded - found).lines()]
        if added := (found - recorded).lines():
            warnings.warn(
                f"{len(added)} new in {name}, such as `{added[0]}`; run {RECORD_COMMAND}", stacklevel=1
            )
    assert not lost, "programs may rely on these, which are gone or have changed:\n" + "\n".join(lost)


def test_a_release_is_recorded(cairn):
    assert cairn("--version").stdout == RELEASE.read_text(), f"run {RECORD_COMMAND}"


@pytest.mark.parametrize(
    ("kind", "version"),
    [pytest.param(kind, v, id=f"{kind.name}-{v}") for kind in FORMATS for v in versions_of(kind.name)],
)
def test_a_sample_opens_whole(kind, version, cairn, tiny_k31, tmp_path):
    kind(cairn, tiny_k31).check(copy_of(kind.name, version, tmp_path / "sample"))


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_a_later_file_is_left_alone_and_each_version_has_a_sample(kind, cairn, tiny_k31, tmp_path):
    today = kind(cairn, tiny_k31).version_today(tmp_path / "later")
    assert versions_of(kind.name) == list(range(1, today + 1)), f"run {RECORD_COMMAND}"


def test_nothing_in_the_record_goes_unchecked():
    surveyed = {name for names in surface.SURVEYS.values() for name in names}
    assert {path.stem for path in (RECORD / "surface").iterdir()} == surveyed
    assert {path.name for path in SAMPLES.iterdir()} == {kind.name for kind in FORMATS} | {"web-storage"}


def test_the_manual_lists_each_format_with_its_version():
    rows = re.findall(r"^\| `([a-z-]+)` \|.*\| (\d+) \|", (ROOT / "docs/compatibility.md").read_text(), re.M)
    assert dict(rows) == {path.name: str(versions_of(path.name)[-1]) for path in SAMPLES.iterdir()}
