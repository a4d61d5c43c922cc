"""Picture files become the same patches as with Pillow, numpy and transformers, bit for bit."""

import json

import numpy as np
import pytest
from PIL import Image

from support.picture_files import GREY, RGB, chunk, ordinary_files, picture, png, saved
from support.picture_patches import (
    RECORDED,
    Cutter,
    digest,
    edges,
    idefics3_patches,
    kimi_patches,
    opened,
    recorded_file,
)
from support.program import TEST_DATA


@pytest.fixture
def cutter(build_dir, tmp_path):
    return Cutter(build_dir, tmp_path)


def assert_patches(report, expected):
    assert "error" not in report
    np.testing.assert_array_equal(report["patches"], expected, strict=True)


@pytest.mark.parametrize("name", ordinary_files())
def test_ordinary_file(cutter, name):
    file = ordinary_files()[name]
    image, report = opened(file), cutter(file)
    assert_patches(report, kimi_patches(image))
    assert report["size"] == list(image.size)
    assert_patches(cutter(file, settings={"in_patch_limit": 7}), kimi_patches(image, limit=7))

    shorter = -(-(100 * min(image.size) // max(image.size)) // 2) * 2
    size = (100, shorter) if image.width > image.height else (shorter, 100)
    report = cutter(file, scheme="idefics3", settings=edges(100, 64, do_image_splitting=False))
    assert_patches(report, idefics3_patches(image, size))


@pytest.mark.parametrize(("colour", "depth"), [(GREY, 2), (GREY, 4), (GREY, 16), (RGB, 16)])
def test_a_transparent_level_is_found_at_any_depth(cutter, colour, depth):
    image = opened(png(colour, depth))
    image.info["transparency"] = image.getpixel((0, 0))
    settings = edges(100, 64, do_image_splitting=False)
    report = cutter(png(colour, depth, clear=True), scheme="idefics3", settings=settings)
    assert_patches(report, idefics3_patches(image, (100, 74)))


def test_flaws_outside_the_pixels_do_not_matter(cutter):
    for flaw in [chunk(b"pHYs", bytes(9), crc=1), chunk(b"iCCP", b"x\0\0junk"), chunk(b"eXIf", b"MM\0*\xff")]:
        assert_patches(cutter(png(before=flaw)), kimi_patches(opened(png())))
    jpeg = saved(picture(), "JPEG")
    assert_patches(cutter(jpeg[:-2]), kimi_patches(opened(jpeg)))


@pytest.mark.parametrize("mode", ["RGB", "LA", "P"])
@pytest.mark.parametrize(
    "size",
    [(1, 1), (29, 15), (28, 56), (8000, 100), (100000, 20), (9000, 1), (1, 9000), (50, 8000), (90, 8000)],
)
def test_kimi_shapes(cutter, mode, size):
    image = picture(mode, size)
    assert_patches(cutter(saved(image, compress_level=0)), kimi_patches(image))


@pytest.mark.parametrize(
    ("size", "tokens"),
    [
        ((1, 1), (1, 1)),
        ((29, 15), (2, 1)),
        ((224, 224), (8, 8)),
        ((640, 480), (23, 18)),
        ((1920, 1080), (69, 39)),
        ((4032, 3024), (144, 108)),
        ((3585, 3585), (129, 129)),
        ((4096, 4096), (129, 129)),
        ((6000, 4000), (158, 105)),
        ((8000, 100), (256, 4)),
        ((100000, 100), (256, 1)),
        ((7489, 1917), (255, 66)),
        ((12032, 9024), (148, 111)),
    ],
)
def test_kimi_token_counts(cutter, size, tokens):
    report = cutter(saved(Image.new("1", size), compress_level=1), measure=True)
    assert "error" not in report
    assert report["grid"] == [2 * tokens[1], 2 * tokens[0]]
    assert 67320 <= report["most_patches"] < 68000


def test_no_view_has_more_than_the_most_patches(cutter):
    sizes = [(w, h) for w in range(13, 460, 14) for h in range(13, w + 1, 14)]
    files = [saved(Image.new("1", size)) for size in sizes]
    for limit, side_limit in [(1, 512), (7, 512), (50, 512), (50, 9)]:
        settings = {"in_patch_limit": limit, "patch_limit_on_one_side": side_limit}
        reports = cutter.reports(files, settings=settings, measure=True)
        assert max(np.prod(report["grid"]) for report in reports) <= reports[0]["most_patches"]


def test_kimi_settings_are_heeded(cutter):
    board = {"chessboard_square_size": 5, "chessboard_square_on_top_left": False, "chessboard_gray_value": 9}
    mean, std, image = [0.48, 0.45, 0.4], [0.26, 0.27, 0.3], picture("RGBA")
    settings = {"patch_limit_on_one_side": 4, "image_mean": mean, "image_std": std}
    usual = cutter(saved(image))
    report = cutter(saved(image), settings=settings | {"transparent_bg_config": board})
    assert_patches(report, kimi_patches(image, side_limit=4, mean=mean, std=std, side=5, greys=(9, 255)))
    assert report["key"] != usual["key"]


def test_the_defaults_are_the_published_settings(cutter, tiny_k31):
    published = json.loads((tiny_k31 / "preprocessor_config.json").read_text())["media_proc_cfg"]
    assert cutter(png())["key"] == cutter(png(), settings=published)["key"]


@pytest.mark.parametrize("name", RECORDED)
def test_idefics3_matches_transformers(cutter, name):
    expected = json.loads((TEST_DATA / "idefics3-patches.json").read_text())["cases"][name]
    settings, sides, *_ = RECORDED[name]
    report = cutter(recorded_file(name), scheme="idefics3", settings=settings, sides=sides)
    assert {
        "views": report["views"],
        "tiles": report["tiles"],
        "digest": digest(report["patches"]),
    } == expected
    assert np.prod(report["grid"]) == report["most_patches"]


def test_settings_inside_the_processors_come_first(cutter):
    (cutter.folder / "processor_config.json").write_text(json.dumps({"image_processor": edges(128, 64)}))
    assert cutter(png(), scheme="idefics3", settings=edges(256, 64))["tiles"] == [2, 2]


@pytest.mark.parametrize(
    ("scheme", "key", "value"),
    [
        ("kimi", "patch_size", 16),
        ("kimi", "merge_kernel_size", 3),
        ("kimi", "fixed_output_tokens", 64),
        ("kimi", "in_patch_limit", 0),
        ("kimi", "transparent_bg_fill_stage", "before_resize"),
        ("kimi", "transparent_bg_config", {"pattern": "stripes"}),
        ("kimi", "image_std", [0.5, 0, 0.5]),
        ("idefics3", "image_mean", [0.5, 0.5]),
        ("idefics3", "resample", 2),
        ("idefics3", "do_resize", False),
        ("idefics3", "do_convert_rgb", False),
        ("idefics3", "size", {"height": 64, "width": 64}),
        ("idefics3", "max_image_size", {"longest_edge": 48}),
    ],
)
def test_other_settings_are_refused_by_name(cutter, scheme, key, value):
    message = cutter.run(scheme=scheme, settings=edges(128, 64) | {key: value}, status=1).stderr
    assert "preprocessor_config.json" in message
    assert key in message
