"""Records transformers' answers for SmolVLM, in f32, with its Pillow-based image processor.

pip install pillow torch transformers
PYTHONPATH=bench python tests/e2e/record_smolvlm.py [FOLDER]
"""

import json
import sys

import torch
import transformers

from accuracy import SMOLVLM
from support.vlm_cases import QUESTION, RECORDED, SIZES, scene

source = sys.argv[1] if len(sys.argv) > 1 else SMOLVLM
processor = transformers.AutoProcessor.from_pretrained(source, backend="pil")
model = transformers.AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)
messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
text = processor.apply_chat_template(messages, add_generation_prompt=True)

cases = {}
for name, size in SIZES.items():
    inputs = processor(text=text, images=[scene(*size)], return_tensors="pt")
    with torch.no_grad():
        top = model(**inputs, logits_to_keep=1).logits[0, -1].log_softmax(-1).topk(10)
    cases[name] = {
        "prompt_tokens": inputs["input_ids"].shape[1],
        "top_ids": top.indices.tolist(),
        "top_logprobs": [round(value, 6) for value in top.values.tolist()],
    }
made_by = f"transformers {transformers.__version__}, {type(processor.image_processor).__name__}"
RECORDED.write_text(json.dumps({"made_by": made_by, "cases": cases}) + "\n")
