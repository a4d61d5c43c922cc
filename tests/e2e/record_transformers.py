"""Records transformers' answers for the tiny models in tests/data/transformers-cases.json.

The tests read that file and need neither library. Run this after changing one of those models:

    pip install pytest torch transformers
    PYTHONPATH=bench python tests/e2e/record_transformers.py
"""

import json
import os
import tempfile
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import torch
import transformers

from accuracy import DATA
from support.scoring import TOLERANCE
from support.tiny_models import N_GREEDY, RECORDED_MODELS


def load(folder):
    network, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), f"the checkpoint does not fit the model: {report}"
    return lambda ids: network(torch.tensor([ids]), use_cache=False).logits[0].double().log_softmax(-1)


@torch.no_grad()
def record(name, model):
    with tempfile.TemporaryDirectory() as folder:
        digest = model.write(Path(folder))
        logprobs_of, ids = load(folder), model.ids
        scores = logprobs_of(ids)[range(len(ids) - 1), ids[1:]].tolist()
        for _ in range(N_GREEDY):
            best = logprobs_of(ids)[-1].topk(2)
            assert best.values[0] - best.values[1] > TOLERANCE, f"{name}: a near tie; give it another seed"
            ids.append(int(best.indices[0]))
    logprobs = [round(score, 5) for score in scores]
    return {"name": name, "digest": digest, "greedy": ids[-N_GREEDY:], "prompt_logprobs": logprobs}


if __name__ == "__main__":
    cases = ",\n".join(json.dumps(record(name, model)) for name, model in RECORDED_MODELS.items())
    heading = f'"made_with": "transformers {transformers.__version__}, float32"'
    (DATA / "transformers-cases.json").write_text(f'{{{heading}, "cases": [\n{cases}\n]}}\n')
