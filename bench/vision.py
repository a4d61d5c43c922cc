"""K3.1's vision tower at its real widths, beside a running stream.

The model has tiny-k31's text layers and the real tower, with random weights. One client streams a reply
while another sends a picture. The tower's rate is its arithmetic over that request's whole time, so
decoding, the prefill and the stream's steps all count against it. Prints Markdown.
"""

import base64
import io
import json
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from accuracy import TINY_K31
from checkpoint_files import write_json
from harness import Record, cpu_name, make_parser, run_json
from load_clients import answered, serving
from make_slice import K31_TOWER

TOKEN_PIXELS = 28


def write_model(folder: Path) -> Path:
    shutil.copytree(TINY_K31, folder, ignore=shutil.ignore_patterns("model*"), copy_function=shutil.copyfile)
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"] |= K31_TOWER
    write_json(folder / "config.json", config)
    return folder


def tower_flops(n_patches: int) -> float:
    heads_width = K31_TOWER["qkv_hidden_size"]
    products = 2 * K31_TOWER["vt_hidden_size"] * (4 * heads_width + 2 * K31_TOWER["vt_intermediate_size"])
    return float(K31_TOWER["vt_num_hidden_layers"] * n_patches * (products + 4 * heads_width * n_patches))


def ask_about_noise(port: int, width: int, height: int) -> float:
    """Returns the seconds to the reply."""
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)).save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    began = time.perf_counter()
    with answered(port, "/v1/chat/completions", {"messages": [message], "max_tokens": 1}, timeout_s=None):
        return time.perf_counter() - began


def measure(port: int, width: int, height: int) -> Record:
    stream = {
        "prompt": [1],
        "max_tokens": 10**6,
        "ignore_eos": True,
        "stream": True,
        "return_token_ids": True,
    }
    arrivals = []
    with answered(port, "/v1/completions", stream, timeout_s=None) as events, ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask_about_noise, port, width, height)
        while not answer.done():
            line = events.readline()
            if not line:
                raise SystemExit("the stream ended before the picture was answered")
            if line.startswith(b"data: ") and json.loads(line[6:])["choices"][0].get("token_ids"):
                arrivals.append(time.perf_counter())
    n_patches = 4 * -(-width // TOKEN_PIXELS) * -(-height // TOKEN_PIXELS)
    return {
        "size": f"{width} x {height}",
        "patches": n_patches,
        "seconds": answer.result(),
        "gflops": tower_flops(n_patches) / answer.result() / 1e9,
        "longest_gap_s": max(after - before for before, after in pairwise(arrivals)),
    }


def markdown(results: Record) -> str:
    lines = [
        "{cpu}, {threads} threads: the matrix peak is {peak_gflops:.0f} GFLOPS.\n".format_map(results),
        "| Picture | Patches | Seconds | GFLOPS | Share of the peak | Longest gap in the stream |",
        "| --- | ---: | ---: | ---: | ---: | ---: |",
    ]
    row = "| {size} | {patches} | {seconds:.1f} | {gflops:.0f} | {share:.0%} | {longest_gap_s:.2f} s |"
    return "\n".join(
        lines + [row.format(share=p["gflops"] / results["peak_gflops"], **p) for p in results["pictures"]]
    )


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.split("x"))
    return width, height


def main() -> None:
    parser = make_parser(__doc__, "threads", "cairn", "roofline")
    add = parser.add_argument
    add(
        "--sizes", nargs="+", type=size, default=[(640, 480), (1920, 1080)], help="default: 640x480 1920x1080"
    )
    add("--json", action="store_true", help="print the JSON, not the table")
    options = parser.parse_args()

    roofline = run_json(options.roofline, options.threads)
    peak = max(roofline["f32_gflops"], roofline.get("bf16_gflops", 0))
    with tempfile.TemporaryDirectory() as work:
        command = [
            options.cairn,
            "serve",
            write_model(Path(work, "model")),
            "--random-weights",
            "--threads",
            options.threads,
        ]
        with serving(command, "/ready", Path(work, "server.log")) as port:
            pictures = [measure(port, *picture) for picture in options.sizes]
    results = {"cpu": cpu_name(), "threads": options.threads, "peak_gflops": peak, "pictures": pictures}
    print(json.dumps(results) if options.json else markdown(results))


if __name__ == "__main__":
    main()
