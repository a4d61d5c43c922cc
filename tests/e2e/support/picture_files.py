"""Picture files of every ordinary kind, drawn from seeds. What Pillow cannot write is put together here."""

import functools
import hashlib
import io
import struct
import zlib

import numpy as np
from PIL import Image

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
PNG_CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
PNG_DEPTHS = {GREY: [1, 2, 4, 8, 16], RGB: [8, 16], PALETTE: [1, 2, 4, 8], GREY_ALPHA: [8, 16], RGBA: [8, 16]}
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
SIZE = WIDTH, HEIGHT = 83, 61


def noise(*shape, seed=0):
    """The same bytes whatever the version of numpy."""
    data = hashlib.shake_128(repr((shape, seed)).encode()).digest(int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(shape).copy()


def picture(mode="RGB", size=SIZE, seed=0):
    pixels = noise(size[1], size[0], Image.getmodebands(mode), seed=seed)
    if mode.endswith("A"):
        pixels[: size[1] // 3, :, -1] = 255
        pixels[:, : size[0] // 4, -1] = 0
    image = Image.frombytes(mode, size, pixels.tobytes())
    if mode == "P":
        image.putpalette(noise(768).tobytes())
    return image


def saved(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def chunk(kind, body, crc=None):
    crc = zlib.crc32(kind + body) if crc is None else crc
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", crc)


def png_header(width, height, depth=8, colour=RGB, interlaced=False):
    fields = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", fields)


def scanline(samples, depth):
    bits = np.unpackbits(samples.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
    return b"\0" + np.packbits(bits[:, 16 - depth :]).tobytes()


def png(colour=RGB, depth=8, interlaced=False, clear=False, before=b"", after=b"", size=SIZE):
    samples = noise(size[1], size[0], PNG_CHANNELS[colour], 2).view(">u2")[..., 0] >> (16 - depth)
    samples[:9, :20] = samples[0, 0]
    if colour == PALETTE:
        before += chunk(b"PLTE", noise(3 << depth).tobytes())
    if clear:
        alphas = b"\0" + noise(2**depth // 2 - 1).tobytes()
        before += chunk(b"tRNS", alphas if colour == PALETTE else samples[0, 0].astype(">u2").tobytes())
    passes = [samples[y::dy, x::dx] for x, y, dx, dy in ADAM7] if interlaced else [samples]
    data = zlib.compress(b"".join(scanline(row, depth) for rows in passes for row in rows if row.size))
    pixels = chunk(b"IDAT", data[:7]) + chunk(b"IDAT", data[7:])
    return png_header(*size, depth, colour, interlaced) + before + pixels + after + chunk(b"IEND", b"")


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags.update({0x10F: "a camera", 0x112: orientation})
    return tags.tobytes()


def patched(data, marker, offset, new):
    at = data.index(marker) + offset
    return data[:at] + new + data[at + len(new) :]


def animation(kind, mode, **options):
    later = [picture(mode, seed=seed) for seed in (1, 2)]
    return saved(picture(mode), kind, save_all=True, append_images=later, **options)


def png_files():
    for colour, depths in PNG_DEPTHS.items():
        for depth in depths:
            yield f"type{colour}-{depth}bit", png(colour, depth)
            yield f"type{colour}-{depth}bit-interlaced", png(colour, depth, interlaced=True)
            if colour == PALETTE or (colour in (GREY, RGB) and depth in (1, 8)):
                yield f"type{colour}-{depth}bit-clear", png(colour, depth, clear=True)
    yield "tiny-interlaced", png(GREY, 2, interlaced=True, size=(3, 2))
    usual = chunk(b"PLTE", noise(48).tobytes())
    for name, colours in [("long", 256), ("short", 3)]:
        yield f"{name}-palette", png(PALETTE, 4).replace(usual, chunk(b"PLTE", noise(3 * colours).tobytes()))
    yield "gamma", png(before=chunk(b"gAMA", struct.pack(">I", 20000)))
    yield "bad-crc-of-text", png(after=chunk(b"tEXt", b"a\0b", crc=1))
    yield "late-exif", png(after=chunk(b"eXIf", exif(6)[6:]))
    yield "no-end", png()[:-12]
    yield "animated", animation("PNG", "RGBA")


def jpeg_files():
    plain, cmyk = saved(picture(), "JPEG"), saved(picture("CMYK"), "JPEG")
    for mode in ["L", "RGB", "CMYK"]:
        yield mode, saved(picture(mode), "JPEG")
        yield f"{mode}-progressive", saved(picture(mode), "JPEG", progressive=True)
    for subsampling in ["4:4:4", "4:2:2"]:
        yield subsampling.replace(":", ""), saved(picture(), "JPEG", subsampling=subsampling)
    yield "ycck", patched(cmyk, b"Adobe", 11, b"\2")
    yield "stored-as-rgb", saved(picture(), "JPEG", keep_rgb=True)
    yield "restarts", saved(picture(), "JPEG", restart_marker_blocks=2)
    yield "stray-bytes", plain.replace(b"\xff\xda", b"\1\2\3\xff\xda", 1)
    yield "unknown-jfif", patched(plain, b"JFIF", 5, b"\7")
    yield "two-pictures", animation("MPO", "RGB")
    yield "xmp-first", b"\xff\xd8\xff\xe1\0\x0ahttp://n" + saved(picture(), "JPEG", exif=exif(8))[2:]
    yield "senseless-exif", saved(picture(), "JPEG", exif=exif(9))


def webp_files():
    for mode in ["RGB", "RGBA"]:
        for name, lossless in [("lossy", False), ("lossless", True)]:
            yield f"{mode}-{name}", saved(picture(mode), "WEBP", lossless=lossless)
            yield f"{mode}-{name}-animated", animation("WEBP", mode, lossless=lossless)
    larger = patched(animation("WEBP", "RGBA"), b"VP8X", 12, bytes([WIDTH + 9, 0, 0, HEIGHT + 5, 0, 0]))
    yield "inset-frame", patched(larger, b"ANMF", 8, bytes([5, 0, 0, 2, 0, 0]))


def gif_files():
    for name, options in [("opaque", {}), ("clear", {"transparency": 7})]:
        plain = saved(picture("P"), "GIF", interlace=False, **options)
        frame = b"," + struct.pack("<4H", 0, 0, *SIZE)
        yield name, plain
        yield f"{name}-inset-frame", patched(plain, frame, 1, struct.pack("<2H", 6, 3))
        yield f"{name}-grey", saved(picture("L"), "GIF", optimize=False, **options)
    yield "stray-bytes", plain.replace(frame, b"\0\0" + frame, 1)
    yield "interlaced", saved(picture("P"), "GIF", interlace=True, comment="a" * 300)
    yield "two-colours", saved(picture().convert("1"), "GIF")
    yield "animated", animation("GIF", "P", loop=0)
    yield "later-frame-cut", animation("GIF", "P")[:-2000]


@functools.cache
def ordinary_files():
    makers = {"png": png_files, "jpeg": jpeg_files, "webp": webp_files, "gif": gif_files}
    files = {f"{name}.{kind}": data for kind, make in makers.items() for name, data in make()}
    for kind in makers:
        files[f"trailing-bytes.{kind}"] = saved(picture(), kind) + b"more\xff\xd8" * 9
    for kind in ["png", "jpeg", "webp"]:
        for turn in range(1, 9):
            files[f"orientation{turn}.{kind}"] = saved(picture(), kind, exif=exif(turn, "<>"[turn % 2]))
    files["palette-turned.png"] = saved(picture("P"), exif=exif(5), transparency=3)
    return files
