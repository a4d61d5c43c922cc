"""Records digests of what transformers' Idefics3 image processor gives, in tests/data/idefics3-patches.json.

Run this after changing RECORDED in support/picture_patches.py:

    pip install "pillow>=13" transformers
    python tests/e2e/record_idefics3_patches.py
"""

import json
import os

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import numpy as np
import PIL
import transformers

from support.picture_patches import RECORDED, cut, digest, opened, recorded_file
from support.program import TEST_DATA


def record(name):
    settings, (patch_side, _), *_ = RECORDED[name]
    processor = transformers.Idefics3ImageProcessorPil(**settings)
    result = processor([[opened(recorded_file(name))]], return_row_col_info=True)
    views = [cut(view.transpose(1, 2, 0), patch_side) for view in result["pixel_values"][0]]
    tiles = [int(result["rows"][0][0]), int(result["cols"][0][0])]
    return {"views": len(views), "tiles": tiles, "digest": digest(np.concatenate(views))}


if __name__ == "__main__":
    cases = ",\n".join(f'"{name}": {json.dumps(record(name))}' for name in RECORDED)
    heading = f'"made_with": "transformers {transformers.__version__}, Pillow {PIL.__version__}"'
    (TEST_DATA / "idefics3-patches.json").write_text(f'{{{heading}, "cases": {{\n{cases}\n}}}}\n')
