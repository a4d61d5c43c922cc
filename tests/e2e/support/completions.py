"""Greedy completions of ids, for tests that compare bits and count tokens."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from checkpoint_files import TEXT_PREFIX, prefixed, read_tensors, write_shards

BYTE_IDS = 255  # the ids below this are ordinary tokens in every model here


def random_ids(n, seed):
    generator = random.Random(str(seed))
    return [generator.randrange(BYTE_IDS) for _ in range(n)]


def body_for(ids, max_tokens=8, **fields):
    usual = {"temperature": 0, "logprobs": 3, "ignore_eos": True, "return_tokens_as_token_ids": True}
    return {"prompt": ids, "max_tokens": max_tokens, "return_token_ids": True} | usual | fields


@dataclass
class Result:
    """Two are equal if their ids and all their log-probabilities are."""

    ids: list
    logprobs: dict
    cached: int = field(compare=False)


def complete(server, ids, max_tokens=8, **fields):
    reply = server.post("/v1/completions", body_for(ids, max_tokens, **fields))
    choice = reply["choices"][0]
    assert len(choice["logprobs"]["token_logprobs"]) >= max_tokens
    return Result(
        choice["token_ids"], choice["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    )


def cold(server, ids, max_tokens=8, **fields):
    """Under a salt that nothing else has."""
    result = complete(server, ids, max_tokens, cache_salt=str(random.SystemRandom().random()), **fields)
    assert result.cached == 0
    return result


def together(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def computed(server):
    return server.metrics()["cairn_computed_tokens_total"]


def assert_idle(server):
    metrics = server.metrics()
    names = ["cairn_sequences_running", "cairn_sequences_waiting"]
    names += [name for name in metrics if 'state="held"' in name]
    assert len(names) > 2
    assert {name: metrics[name] for name in names} == dict.fromkeys(names, 0)


def changed_copy(model, folder, name_end, change):
    """Copies a model, and calls `change` on the first tensor whose name ends so."""
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("model*"), copy_function=shutil.copyfile)
    tensors = read_tensors(model)
    name = next(name for name in tensors if name.endswith(name_end))
    tensors[name] = np.array(tensors[name])
    change(tensors[name])
    write_shards(folder, [prefixed(TEXT_PREFIX, tensors.items())])
    return folder
