"""Seeded random Unicode gives the ids that the `tiktoken` and `tokenizers` packages give."""

import base64
import random

import pytest
import tiktoken
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

from support.text import Tokenize

UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
NOT_LETTERS = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
KIMI = rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{SUFFIX}?|{LEAD}{UPPER}+{LOWER}*{SUFFIX}?|{NOT_LETTERS}"
LLAMA3 = rf"{SUFFIX}|{LEAD}\p{{L}}+|{NOT_LETTERS}"

SPACES = "   \t\n\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff"
PIECES = [
    "'s",
    "'LL",
    "'ſ",
    "'re",
    "\r\n",
    "the",
    "HTTPServer",
    "12345",
    "e\u0301\u0323",
    "\u1112\u1161\u11ab",
    "\0",
]
PIECES += ["<s>", "<|im_end|>", "[mask]", "word", "e\u0301!"]
# ASCII, alphabets, marks, Han, the busy parts of planes 1 to 3 and 14, and everything.
RANGES = [(0x20, 0x7F), (0x20, 0x7F), (0x80, 0x2000), (0x300, 0x370), (0x2000, 0x4E80), (0xA000, 0x10000)]
RANGES += [(0x10000, 0x12000), (0x16A00, 0x1FC00), (0x2A600, 0x33500), (0xE0000, 0xE0200), (0, 0x110000)]


def random_text(seed, n_pieces):
    rng = random.Random(seed)
    pieces = []
    for _ in range(n_pieces):
        kind = rng.random()
        if kind < 0.25:
            pieces += rng.choices(SPACES, k=rng.randint(1, 3))
        elif kind < 0.4:
            pieces.append(rng.choice(PIECES))
        else:
            codes = rng.choices(range(*rng.choice(RANGES)), k=rng.randint(1, 3))
            pieces += [chr(code) for code in codes if not 0xD800 <= code < 0xE000]
    return "".join(pieces)


@pytest.fixture(scope="module")
def text():
    text = random_text(1, 60000)
    assert {ord(c) >> 16 for c in text} == set(range(17))
    return text


def assert_same(got, want, decode):
    """Shows where two long lists part, as text."""
    at = next(
        (i for i, (a, b) in enumerate(zip(got, want, strict=False)) if a != b), min(len(got), len(want))
    )
    near = slice(max(at - 8, 0), at + 8)
    assert got[near] == want[near], ascii(decode(want[near]))


def assert_agrees_with_tiktoken(tokenize, text):
    lines = (tokenize.model / "tiktoken.model").read_text().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, lines)}
    peer = tiktoken.Encoding("peer", pat_str=KIMI, mergeable_ranks=ranks, special_tokens={})
    assert_same(tokenize.text(text), peer.encode_ordinary(text), peer.decode)


def assert_agrees_with_tokenizers(tokenize, text):
    peer = Tokenizer.from_file(str(tokenize.model / "tokenizer.json"))
    assert_same(tokenize.text(text, "--control"), peer.encode(text).ids, peer.decode)
    peer.encode_special_tokens = True
    assert_same(tokenize.text(text), peer.encode(text).ids, peer.decode)


def test_tiktoken(cairn, text, tmp_path):
    """Every pair of bytes is a token, so a word that ends in the wrong place shows."""
    rng = random.Random(2)
    data = text.encode()
    longer = {data[at : at + rng.randint(3, 6)] for at in rng.sample(range(len(data) - 6), 30000)}
    pairs = [bytes([a, b]) for a in range(256) for b in range(256)]
    singles, merged = [bytes([a]) for a in range(256)], pairs + sorted(longer)
    rng.shuffle(singles)
    rng.shuffle(merged)
    lines = [f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(singles + merged)]
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    assert_agrees_with_tiktoken(Tokenize(cairn, tmp_path), text)


def test_published_tiktoken(cairn, shared_data, text):
    assert_agrees_with_tiktoken(Tokenize(cairn, shared_data / "tokenizer"), text)


def test_published_tokenizer_json(cairn, smollm2, text):
    assert_agrees_with_tokenizers(Tokenize(cairn, smollm2), text)


BYTES = ByteLevel(add_prefix_space=False, use_regex=False)
PRE_TOKENIZERS = {
    "gpt2": ByteLevel(add_prefix_space=True),
    "llama3": Sequence([Split(Regex(LLAMA3), "isolated"), BYTES]),
    "digits": Sequence([Digits(individual_digits=False), ByteLevel(add_prefix_space=False)]),
    "splits": Sequence(
        [
            Split("'", "removed"),
            Split(Regex(r"\p{N}"), "contiguous"),
            Split(Regex(r"\s"), "merged_with_next"),
            Split(Regex(r"\p{L}+"), "merged_with_previous", invert=True),
            BYTES,
        ]
    ),
}


@pytest.fixture(scope="module")
def trained():
    """Trained without splitting into words, so that its merges would cross a missing boundary."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = BYTES
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=6000, initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator((random_text(seed, 10) for seed in range(100, 3100)), trainer)
    return tokenizer.to_str()


@pytest.mark.parametrize("nfc", [False, True], ids=["raw", "nfc"])
@pytest.mark.parametrize("kind", PRE_TOKENIZERS)
def test_tokenizer_json(cairn, trained, text, tmp_path, kind, nfc):
    tokenizer = Tokenizer.from_str(trained)
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[kind]
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.model.ignore_merges = True
    tokenizer.add_special_tokens(["<s>", AddedToken("<|im_end|>", rstrip=True)])
    tokenizer.add_tokens([AddedToken("[mask]", lstrip=True), AddedToken("word", single_word=True), "é!"])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_agrees_with_tokenizers(Tokenize(cairn, tmp_path), text[:50000])
