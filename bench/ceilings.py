"""What a step must read and multiply, and the share of this machine's ceilings that a rate amounts to.

Only weights count. Attention, the cache and the recurrent state are taken as free, which lowers a share.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from checkpoint_files import read_tensors, read_text_config

BF16_BITS, Q8_BITS, MXFP4_BITS = 12, 8.5, 4.25  # twelve bits can hold a BF16 weight without loss
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@dataclass
class Cost:
    """Of one token. A multiply-add is two operations."""

    read_bytes: float = 0
    operations_16: float = 0  # on weights of 16 bits
    operations_8: float = 0  # on q8 and MXFP4 weights


def step_cost(folder: Path, quantize: str, n_rows: int, n_outputs: int) -> Cost:
    """For each token of a step of `n_rows`, of which `n_outputs` give logits.

    The head and the last layer's feed-forward see only those. Experts are taken to be chosen evenly.
    Under q8 every matrix counts as q8, though cairn leaves a few small ones as they are.
    """
    text, tensors = read_text_config(folder), read_tensors(folder)
    tensors.setdefault(HEAD, tensors[EMBEDDING])
    del tensors[EMBEDDING]
    ending = re.compile(rf"lm_head|model\.layers\.{text['num_hidden_layers'] - 1}\.(mlp|block_sparse_moe)\.")

    cost = Cost()
    for name, array in tensors.items():
        is_matrix = array.ndim == 2 and len(array) > 1 and not name.endswith("weight_scale")
        if not is_matrix or not name.startswith(("model.", HEAD)):
            continue
        rows = n_outputs if ending.match(name) else n_rows
        chance = text["num_experts_per_token"] / text["num_experts"] if ".experts." in name else 1
        is_mxfp4 = name.endswith("weight_packed")
        n_weights = array.size * (2 if is_mxfp4 else 1)
        bits = MXFP4_BITS if is_mxfp4 else Q8_BITS if quantize == "q8" else BF16_BITS
        cost.read_bytes += (1 - (1 - chance) ** rows) * n_weights * bits / 8 / n_rows
        operations = 2 * n_weights * chance * rows / n_rows
        if bits == BF16_BITS:
            cost.operations_16 += operations
        else:
            cost.operations_8 += operations
    return cost


def matrix_peaks(roofline: dict[str, float]) -> tuple[float, float]:
    """Billions of operations a second on weights of 16 bits, and of 8. A weight can always be widened."""
    peak_16 = max(roofline.get(name, 0) for name in ("f32_gflops", "bf16_gflops", "int16_gops"))
    return peak_16, max(peak_16, roofline.get("int8_gops", 0))


def shares(tokens_per_s: float, cost: Cost, roofline: dict[str, float]) -> dict[str, float]:
    peak_16, peak_8 = matrix_peaks(roofline)
    return {
        "peak": tokens_per_s * (cost.operations_16 / peak_16 + cost.operations_8 / peak_8) / 1e9,
        "bandwidth": tokens_per_s * cost.read_bytes / roofline["read_gb_s"] / 1e9,
    }
