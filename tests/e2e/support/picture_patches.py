"""The patches of a picture: from cairn, through tests/tools/cut_pictures.c, and from Pillow and numpy."""

import hashlib
import io
import json
import math

import numpy as np
from PIL import Image, ImageOps

from support.picture_files import picture, saved
from support.program import Program

SIDES = {"kimi": (14, 2), "idefics3": (16, 4)}


class Cutter:
    def __init__(self, build_dir, folder):
        self.program, self.folder = Program(build_dir / "tests" / "cut_pictures"), folder

    def run(self, *args, scheme="kimi", settings=None, measure=False, sides=None, status=0):
        if settings is not None:
            whole = {"media_proc_cfg": settings} if scheme == "kimi" else settings
            (self.folder / "preprocessor_config.json").write_text(json.dumps(whole))
        flags = ["--measure"] if measure else []
        return self.program(*flags, scheme, self.folder, *(sides or SIDES[scheme]), *args, status=status)

    def reports(self, files, **options):
        paths = [self.folder / str(i) for i in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            path.write_bytes(data)
        done = self.run(*paths, **options)
        assert done.stderr == ""
        reports = [json.loads(line) for line in done.stdout.splitlines()]
        for path, report in zip(paths, reports, strict=True):
            if (patches := path.with_suffix(".patches")).exists():
                report["patches"] = np.fromfile(patches, np.float32)
                patches.unlink()
        return reports

    def __call__(self, file, **options):
        return self.reports([file], **options)[0]


def opened(file):
    """As Pillow reads it, but upright, and with the high byte of 16-bit grey."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode == "I;16" else image


def in_two_passes(image, size, resample, height_first):
    """Image.resize, whichever axis the installed version would take first."""
    if image.size == size or image.mode in ("1", "P"):
        return image.resize(size, resample)
    weighted = image.convert({"LA": "La", "RGBA": "RGBa"}.get(image.mode, image.mode))
    half = (image.width, size[1]) if height_first and size[1] < image.height else (size[0], image.height)
    return weighted.resize(half, resample).resize(size, resample).convert(image.mode)


def cut(values, side):
    rows, columns = values.shape[0] // side, values.shape[1] // side
    whole = values[: rows * side, : columns * side]
    return whole.reshape(rows, side, columns, side, 3).transpose(0, 2, 4, 1, 3).ravel()


def on_chessboard(image, side=8, greys=(255, 180)):
    if image.mode == "RGB" or not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    pixels = np.asarray(image.convert("RGBA")).astype(np.float32)
    y, x = np.indices(pixels.shape[:2]) // side
    board, alpha = np.float32(greys)[(x + y) % 2][..., None], pixels[..., 3:] / np.float32(255)
    return (alpha * pixels[..., :3] + (1 - alpha) * board).astype(np.uint8)


def kimi_patches(image, limit=65536, side_limit=512, mean=0.5, std=0.5, **board):
    (w, h), longest = image.size, 14 * side_limit
    scale = min(1, math.sqrt(limit / (max(1, w // 14) * max(1, h // 14))), longest / w, longest / h)
    size = tuple(min(longest, max(1, int(side * scale))) for side in image.size)
    pixels = on_chessboard(in_two_passes(image, size, Image.BICUBIC, h > 100 * w), **board)
    values = (np.pad(pixels, [(0, -size[1] % 28), (0, -size[0] % 28), (0, 0)]) / 255).astype(np.float32)
    values -= np.full(3, mean)
    values *= 1 / np.full(3, std)
    return cut(values, 14)


def idefics3_patches(image, size):
    """Of a picture that is not split, and whose first resize gives `size`, under tiles of 64 pixels."""
    white = Image.new("RGBA", image.size, "white")
    image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    for w, h in [size, (64, 64)]:
        image = in_two_passes(image, (w, h), Image.LANCZOS, image.height - h > 2 * (image.width - w))
    return cut(((np.asarray(image) * (1 / 255)).astype(np.float32) - 0.5) / 0.5, 16)


def edges(longest, tile, **others):
    return {"size": {"longest_edge": longest}, "max_image_size": {"longest_edge": tile}} | others


SHAPES = [(1, 1), (64, 64), (83, 61), (61, 83), (300, 299), (333, 1000), (5000, 3), (2, 3000), (777, 518)]

# What transformers' processor is recorded on: settings, the sides of a patch and a merge, mode and size.
RECORDED = {
    f"{name}-{mode}-{w}x{h}": (settings, sides, mode, (w, h))
    for name, settings, sides, modes, shapes in [
        ("smolvlm", edges(2048, 512), (16, 4), ["RGB"], [(640, 480), (1170, 2532), (2048, 512)]),
        ("defaults", {}, (14, 2), ["RGB"], [(200, 90)]),
        ("small", edges(256, 64), (16, 4), ["RGB"], SHAPES),
        ("modes", edges(128, 64), (16, 4), ["RGBA", "LA", "L", "P"], [(150, 70)]),
        ("uneven", edges(150, 64), (16, 2), ["RGB"], SHAPES),
        ("one-tile", edges(50, 64), (16, 4), ["RGB"], [(83, 61), (61, 83)]),
        ("unsplit", edges(256, 64, do_image_splitting=False), (16, 4), ["RGB"], SHAPES[2:6]),
        ("past-4096", edges(5000, 64), (16, 4), ["RGB"], [(900, 17), (17, 900)]),
        ("remainder", edges(192, 96), (14, 3), ["RGB"], [(83, 61)]),
        ("bicubic", edges(128, 64, resample=3), (16, 4), ["RGB"], [(300, 299)]),
        ("means", edges(64, 64, image_mean=[0.48, 0.45, 0.4], image_std=0.27), (16, 4), ["RGB"], [(83, 61)]),
        ("raw", edges(64, 64, do_rescale=False, do_normalize=False), (16, 4), ["RGB"], [(83, 61)]),
    ]
    for mode in modes
    for w, h in shapes
}


def recorded_file(name):
    return saved(picture(*RECORDED[name][2:]), compress_level=0)


def digest(patches):
    return hashlib.sha256(patches.astype("<f4").tobytes()).hexdigest()[:16]
