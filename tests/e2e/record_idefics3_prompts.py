"""Records the ids that transformers' processor gives for SmolVLM's prompts, with and without splitting.

pip install pillow torch transformers
python tests/e2e/record_idefics3_prompts.py FOLDER
"""

import json
import sys

import transformers
from PIL import Image

from support.idefics3_chats import CHATS, RECORDED, as_messages, summary

processor = transformers.AutoProcessor.from_pretrained(sys.argv[1], backend="pil")


def ids_of(chat, splits):
    text = processor.apply_chat_template(
        as_messages(chat, lambda _: {"type": "image"}), add_generation_prompt=True
    )
    images = [Image.new("RGB", item) for turn in chat for item in turn if isinstance(item, tuple)]
    options = {"do_image_splitting": splits} if images else {}
    return processor(text=text, images=images or None, **options)["input_ids"][0]


recorded = {"made_by": f"transformers {transformers.__version__}"}
for key, splits in ("split", True), ("whole", False):
    recorded[key] = {name: summary(ids_of(chat, splits)) for name, chat in CHATS.items()}
RECORDED.write_text(json.dumps(recorded) + "\n")
