"""Adds to tests/compat what the build offers or stores that is not yet there. It removes nothing.

Arguments choose surveys and formats by name; the default is all.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))

from compat import surface
from compat.facts import RELEASE
from compat.formats import FORMATS
from compat.samples import SAMPLES, versions_of
from support.program import ROOT, TEST_DATA, Program

BUILD = ROOT / os.environ.get("CAIRN_BUILD", "build")
CAIRN = Program(BUILD / "cairn")


def record_sample(kind, folder):
    stored = kind(CAIRN, TEST_DATA / "tiny-k31")
    version = stored.version_today(folder / "later") if versions_of(kind.name) else 1
    if version not in versions_of(kind.name):
        (folder / "new").mkdir()
        stored.make(folder / "new")
        shutil.copytree(folder / "new", SAMPLES / kind.name / str(version), symlinks=True)
        print(f"{kind.name}: a sample of version {version}")


def record_surface(survey, folder):
    """Returns whether all that was recorded is still there."""
    is_whole = True
    for name, (found, recorded) in surface.take(survey, BUILD, folder).items():
        if added := found - recorded:
            print(f"{name}: {len(added)} new or wider")
        for line in (recorded - found).lines():
            print(f"{name}: no longer holds: {line}")
            is_whole = False
        recorded.merge(found)
        recorded.write(name)
    return is_whole


def main(names):
    jobs = {kind.name: (record_sample, kind) for kind in FORMATS}
    jobs |= {survey.__name__: (record_surface, survey) for survey in surface.SURVEYS}
    if not set(names) <= jobs.keys():
        sys.exit(f"choose among {', '.join(jobs)}")
    results = []
    for name in names or jobs:
        record, subject = jobs[name]
        with tempfile.TemporaryDirectory() as folder:
            results.append(record(subject, Path(folder)))
    if not names:
        RELEASE.write_text(CAIRN("--version").stdout)
    return False in results


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
