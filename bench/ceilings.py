"""The rates that this machine's memory and arithmetic allow a model. Attention is counted as free."""

from pathlib import Path

import numpy as np

from checkpoint_files import read_tensors, read_text_config

Q8_BYTES = 34 / 32  # a byte for each weight, and a 16-bit scale for each 32
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def ceilings(folder: Path, quantize: str, roofline: dict[str, float]) -> dict[str, float | None]:
    """Tokens a second; None where `roofline` has no figure for the arithmetic that it would take.

    Decode reads every active weight once a token. Prefill multiplies by each but the head's, at the
    int8 rate for quantised weights, and at half of it for those of 16 bits.
    """
    text, tensors = read_text_config(folder), read_tensors(folder)
    tensors.setdefault(HEAD, tensors[EMBEDDING])
    del tensors[EMBEDDING]

    size_bytes = float_weights = integer_weights = 0.0
    for name, array in tensors.items():
        share = text["num_experts_per_token"] / text["num_experts"] if ".experts." in name else 1
        narrowed = quantize == "q8" and array.ndim == 2 and array.itemsize == 2
        size_bytes += share * (array.size * Q8_BYTES if narrowed else array.nbytes)
        if name.endswith("weight_packed"):
            integer_weights += share * array.size * 2
        elif name == HEAD or array.dtype == np.uint8 or array.ndim != 2:
            continue
        elif narrowed:
            integer_weights += share * array.size
        else:
            float_weights += share * array.size

    int8_rate = roofline.get("int8_gops")
    prefill = 1e9 * int8_rate / (4 * float_weights + 2 * integer_weights) if int8_rate else None
    return {"prefill": prefill, "decode": 1e9 * roofline["read_gb_s"] / size_bytes}
