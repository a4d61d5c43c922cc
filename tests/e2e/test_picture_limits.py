"""Files that are not pictures, damaged pictures, and the memory that good ones take."""

import random
import shlex
import struct

import numpy as np
import pytest
from PIL import Image

from support.picture_files import chunk, exif, ordinary_files, patched, picture, png, png_header, saved
from support.picture_patches import Cutter, edges
from support.program import Program

SMOLVLM = {"scheme": "idefics3", "settings": edges(2048, 512)}
EACH_KIND = [
    "type2-8bit.png",
    "type3-4bit-interlaced.png",
    "orientation6.png",
    "orientation7.jpeg",
    "RGB-progressive.jpeg",
    "restarts.jpeg",
    "CMYK.jpeg",
    "orientation5.webp",
    "RGBA-lossless.webp",
    "inset-frame.webp",
    "clear-inset-frame.gif",
    "interlaced.gif",
]


@pytest.fixture
def cutter(build_dir, tmp_path):
    return Cutter(build_dir, tmp_path)


@pytest.fixture
def unsanitized(build_dir):
    if "CAIRN_SANITIZE:STRING=\n" not in (build_dir / "CMakeCache.txt").read_text():
        pytest.skip("a sanitizer has its own allocator")


def test_other_files_are_named(cutter):
    files = {
        b"": "empty",
        b"some words": "unknown kind",
        b'\xef\xbb\xbf<?xml version="1.0"?>\n<!-- a logo -->\n<svg width="9"/>': "SVG",
        b"<!doctype html><html><svg/>": "web page",
        b"\0\0\0\x18ftypheic\0\0\0\0": "HEIC",
        b"\0\0\0\x1cftypavif\0\0\0\0": "AVIF",
        b"\0\0\0\x18ftypisom\0\0\0\0": "video",
        b"\x1a\x45\xdf\xa3\1\0\0\0": "video",
        b"RIFF\0\0\0\0AVI LIST": "video",
        b"%PDF-1.7\n": "PDF",
        saved(picture(), "BMP"): "BMP",
        saved(picture(), "TIFF"): "TIFF",
    }
    for report, cause in zip(cutter.reports(list(files)), files.values(), strict=True):
        assert cause in report["error"]
        assert "JPEG, PNG, WebP or GIF" in report["error"]


def claiming(kind, width, height):
    """A small file whose header gives this size."""
    if kind == "PNG":
        return png_header(width, height) + png()[33:]
    if kind == "JPEG":
        file = saved(picture(), kind, progressive=True)
        return patched(file, b"\xff\xc2", 5, struct.pack(">2H", height, width))
    if kind == "GIF":
        return patched(saved(picture(), kind), b"GIF", 6, struct.pack("<2H", width, height))
    return patched(saved(picture(), kind), b"\x9d\x01\x2a", 3, struct.pack("<2H", width, height))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_the_pixel_limit_is_applied_from_the_header(cutter, kind):
    report = cutter(claiming(kind, 12001, 10000))
    assert "12001 x 10000, past the limit of 120 megapixels" in report["error"]
    assert "decode_peak" not in report


def test_extreme_sides(cutter):
    assert "120 megapixels" in cutter(claiming("PNG", 2**20, 2**31 - 1))["error"]
    assert "1000000 pixels a side" in cutter(claiming("PNG", 1000001, 1))["error"]
    assert "damaged" in cutter(claiming("PNG", 0, 5))["error"]


@pytest.mark.parametrize("name", EACH_KIND)
def test_a_file_cut_short_is_refused_unless_every_pixel_is_there(cutter, name):
    file = ordinary_files()[name]
    lengths = [*range(12, 200), *range(200, len(file), 53), *range(len(file) - 30, len(file))]
    whole, *reports = cutter.reports([file] + [file[:n] for n in lengths])
    for length, report in zip(lengths, reports, strict=True):
        if "error" in report:
            assert "truncated" in report["error"], length
        else:
            assert length > len(file) - 30
            np.testing.assert_array_equal(report["patches"], whole["patches"])


@pytest.mark.parametrize("name", EACH_KIND)
def test_damage_ends_in_a_picture_or_a_message(cutter, name):
    def damaged(file):
        for _ in range(chance.randint(1, 3)):
            file[chance.randrange(chance.choice([40, 200, 900, len(file)]))] = chance.randrange(256)
        return file

    chance = random.Random(name)
    files = [damaged(bytearray(ordinary_files()[name])) for _ in range(150)]
    reports = cutter.reports(files, settings={"in_patch_limit": 7}, measure=True)
    assert any("error" in report for report in reports)
    for report in reports:
        assert "error" in report or "prepare_peak" in report
        assert report.get("decode_peak", 0) <= report.get("decode_bytes", 0)


def test_damaged_png_pixels_are_noticed(cutter):
    assert "PNG picture: the file is damaged" in cutter(patched(png(), b"IDAT", 5000, b"oops"))["error"]


def test_endless_scans_are_refused(cutter):
    file = saved(picture(), "JPEG", progressive=True)
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    assert "more than 100 scans" in cutter(file[:-2] + last_scan * 3000 + file[-2:])["error"]


def test_twelve_bit_jpeg_is_named(cutter):
    assert "12-bit" in cutter(patched(saved(picture(), "JPEG"), b"\xff\xc0", 4, b"\x0c"))["error"]


def large_files():
    size = (1501, 1003)
    for mode, kind, options in [
        ("RGBA", "PNG", {"compress_level": 0, "exif": exif(6)}),
        ("P", "GIF", {}),
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {"progressive": True}),
        ("RGB", "WEBP", {"method": 0}),
        ("RGBA", "WEBP", {"method": 0}),
        ("RGBA", "WEBP", {"method": 1, "lossless": True}),
    ]:
        yield saved(picture(mode, (150, 100)).resize(size, Image.BICUBIC), kind, **options)
    yield saved(picture("RGB", (65000, 9)), "JPEG")
    yield saved(picture("RGB", (16000, 9)), "WEBP", method=0)
    yield saved(Image.new("RGBA", (1000000, 1)))
    yield saved(Image.new("RGBA", (2, 300000)))
    yield png(depth=16, interlaced=True, size=(200000, 2))
    yield png(before=chunk(b"tEXt", b"a\0" + b"b" * 3000000))


@pytest.mark.usefixtures("unsanitized")
def test_the_stated_memory_is_enough_and_not_wild(cutter):
    large = list(large_files())
    reports = cutter.reports(
        [*large, *ordinary_files().values()], settings={"in_patch_limit": 5000}, measure=True
    )
    reports += cutter.reports(large, measure=True, **SMOLVLM)
    for report in reports:
        assert 0 < report["decode_peak"] <= report["decode_bytes"]
        assert 0 < report["prepare_peak"] <= report["prepare_bytes"]
        assert report["decode_bytes"] < 2 * report["decode_peak"] + 64e6


@pytest.mark.usefixtures("unsanitized")
def test_memory_that_runs_out_is_an_error(cutter):
    limited = cutter.folder / "limited"
    limited.write_text(f'#!/bin/sh\nulimit -v 200000\nexec {shlex.quote(str(cutter.program.path))} "$@"\n')
    limited.chmod(0o755)
    cutter.program = Program(limited)
    files = [claiming(kind, 12000, 9000) for kind in ["PNG", "WEBP"]]
    files += [claiming("JPEG", 7000, 6000), saved(Image.new("1", (9000, 9000))), png()]
    *too_large, small = cutter.reports(files, measure=True, **SMOLVLM)
    assert all("not enough memory" in report["error"] for report in too_large)
    assert "error" not in small
