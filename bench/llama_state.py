"""Rewrites a sequence's state as llama.cpp saves it, so that a benchmark can start deep without a prefill.

For a K3.1 with one sparse layer, llama-cpp-python 0.3.38 saves two words, the cache of latent rows, the
recurrent state, and the cache of index keys. A word has 32 bits.

    a cache     1, n, n times (position, 1, sequence), a form that ends in the rows' type and size, n rows
    the state   1, position, and more that does not depend on the depth
"""

import struct

import numpy as np

from checkpoint_files import Config

PREAMBLE_BYTES, F16_TYPE = 8, 1
CACHE_HEADER = struct.Struct("<5I28s")  # of one row
UNKNOWN = "llama.cpp saves this model's state in a form that is not known here; use --prefill-depth"


def deepened_cache(cache: bytes, width: int, depth: int) -> bytes:
    """Real rows come from norms, so they too have a spread near 1."""
    *cell, sequence, form = CACHE_HEADER.unpack_from(cache)
    if cell != [1, 1, 0, 1] or not form.endswith(struct.pack("<IQ", F16_TYPE, 2 * width)):
        raise SystemExit(UNKNOWN)
    cells = np.array([(position, 1, sequence) for position in range(depth)], "<u4")
    rows = np.random.default_rng(width).standard_normal((depth, width), np.float32).astype("<f2")
    return b"".join([struct.pack("<2I", 1, depth), cells.tobytes(), form, rows.tobytes()])


def deepened(state: bytes, text: Config, depth: int) -> bytes:
    """From the state after one token, that after `depth` of them, with random rows in both caches."""
    if not text.get("dsa_config"):
        raise SystemExit(UNKNOWN)
    latent_width, key_width = (
        text["kv_lora_rank"] + text["qk_rope_head_dim"],
        text["dsa_config"]["index_head_dim"],
    )
    first = PREAMBLE_BYTES + CACHE_HEADER.size + 2 * latent_width
    last = len(state) - CACHE_HEADER.size - 2 * key_width
    if state[first : first + 8] != struct.pack("<2I", 1, 0):
        raise SystemExit(UNKNOWN)
    parts = [
        state[:PREAMBLE_BYTES],
        deepened_cache(state[PREAMBLE_BYTES:first], latent_width, depth),
        struct.pack("<2I", 1, depth - 1) + state[first + 8 : last],
        deepened_cache(state[last:], key_width, depth),
    ]
    return b"".join(parts)
