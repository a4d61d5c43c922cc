"""Lossless pictures for SmolVLM, and the questions about them."""

import io

import numpy as np
from PIL import Image

from support.program import TEST_DATA

RECORDED = TEST_DATA / "smolvlm-cases.json"
QUESTION = "What does this show?"
SIZES = {"square": (256, 256), "wide": (700, 130), "tall": (97, 250), "large": (2500, 500)}


def scene(width, height):
    """Sky over grass, a sun and a red house, in integer arithmetic."""
    y, x = np.mgrid[:height, :width]
    pixels = np.stack([90 + 100 * y // height, 150 + 70 * y // height, 250 + 0 * x], axis=-1)
    pixels[y > height * 2 // 3] = (40, 150, 50)
    pixels[(x - width // 5) ** 2 + (y - height // 5) ** 2 < (min(width, height) // 7) ** 2] = (250, 220, 30)
    pixels[(abs(x - width * 3 // 5) < width // 8) & (abs(y - height * 3 // 5) < height // 6)] = (200, 30, 30)
    return Image.fromarray((pixels + (x * 7 + y * 13)[..., None] % 5).astype(np.uint8))


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
