"""The Kimi equations in float64, one token at a time, with no thought for speed."""

import re
from collections import defaultdict

import numpy as np

from checkpoint_files import mxfp4_codes, read_tensors, read_text_config, widen

MXFP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
LATENT_EPSILON = 1e-6  # of MLA's two inner norms, whatever rms_norm_eps says
CLEAR_MARGIN = 5e-5  # f32 arithmetic makes the same choices where the scores are this far apart


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def softmax(x):
    return np.exp(log_softmax(x))


def rms(x, gain, epsilon):
    return gain * x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon)


def unit(x):
    return x / np.sqrt(np.sum(x * x, axis=-1, keepdims=True) + 1e-6)


def read_weights(folder):
    """A tree of float64 arrays: "a.b.weight" is at ["a"]["b"], and "a.b.bias" at ["a"]["b_bias"]."""
    tensors, tree = read_tensors(folder), {}
    for name, array in tensors.items():
        if name.endswith(".weight_packed"):
            scale = tensors[name.replace("_packed", "_scale")]
            values = MXFP4_VALUES[mxfp4_codes(array, scale)] * np.exp2(scale[..., None] - 127.0)
            values = values.reshape(len(array), -1)
        elif name.endswith(".weight_scale"):
            continue
        else:
            values = widen(array).astype(np.float64)
        short_name = re.sub(r"\.(e_score_correction_)?bias$", "_bias", name)
        *path, leaf = re.sub(r"\.weight(_packed)?$", "", short_name).split(".")
        node = tree
        for part in path:
            node = node.setdefault(part, {})
        node[leaf] = np.asarray(values)
    return tree


class Kimi:
    """`margin` is the narrowest gap so far between a score that was chosen and one that was not."""

    def __init__(self, folder):
        self.config, self.weights = read_text_config(folder), read_weights(folder)
        self.epsilon = self.config["rms_norm_eps"]
        self.margin = np.inf

    def score(self, ids, n_greedy):
        """The answer of `cairn score`."""
        memory = defaultdict(dict)
        logprobs = [log_softmax(self.logits(token, memory)) for token in ids]
        greedy = []
        for _ in range(n_greedy):
            greedy.append(int(self.choose(logprobs[-1], 1)[0]))
            logprobs.append(log_softmax(self.logits(greedy[-1], memory)))
        return {"prompt_logprobs": [logprobs[i][token] for i, token in enumerate(ids[1:])], "greedy": greedy}

    def choose(self, scores, count):
        """The places of the largest scores; of equal ones, the lower. Only ReLU's zeros may tie."""
        order = np.argsort(-scores, kind="stable")
        if count < len(scores):
            last, following = scores[order[count - 1 : count + 1]]
            gap = np.abs(scores[scores != 0]).min(initial=1) if last == following == 0 else last - following
            self.margin = min(self.margin, gap)
        return order[:count]

    def logits(self, token, memory):
        config, model = self.config, self.weights["model"]
        block = config.get("attn_res_block_size")
        total, bank = model["embed_tokens"][token], []
        for number in range(config["num_hidden_layers"]):
            w = model["layers"][str(number)]
            x = rms(self.mix(bank, total, w, "self_attention"), w["input_layernorm"], self.epsilon)
            if block and number % block == 0:
                bank, total = [*bank, total], 0
            attention = self.kda if number + 1 in config["linear_attn_config"]["kda_layers"] else self.mla
            total = total + attention(x, w["self_attn"], memory[number])
            x = rms(self.mix(bank, total, w, "mlp"), w["post_attention_layernorm"], self.epsilon)
            total = total + (self.dense(x, w["mlp"]) if "mlp" in w else self.moe(x, w["block_sparse_moe"]))
        head = model["embed_tokens"] if config["tie_word_embeddings"] else self.weights["lm_head"]
        return head @ rms(self.mix(bank, total, model, "output_attn"), model["norm"], self.epsilon)

    def mix(self, bank, total, w, site):
        if not bank:
            return total
        candidates = np.stack([*bank, total])
        scores = rms(candidates, w[f"{site}_res_norm"], self.epsilon) @ w[f"{site}_res_proj"][0]
        return softmax(scores) @ candidates

    def convolve(self, x, w, stream, memory):
        taps = w[f"{stream}_conv1d"].reshape(len(w[f"{stream}_proj"]), -1)
        window = memory.get(stream, np.zeros_like(taps))
        memory[stream] = np.column_stack([window[:, 1:], w[f"{stream}_proj"] @ x])
        y = np.sum(taps * memory[stream], axis=1)
        return y * sigmoid(y)

    def kda(self, x, w, memory):
        linear = self.config["linear_attn_config"]
        heads, size = linear["num_heads"], linear["head_dim"]
        q, k, v = (self.convolve(x, w, stream, memory).reshape(heads, size) for stream in "qkv")
        q, k = unit(q) / np.sqrt(size), unit(k)

        f = (w["f_b_proj"] @ (w["f_a_proj"] @ x) + w["dt_bias"]).reshape(heads, size)
        rate = np.exp(w["A_log"].ravel()[:heads, None])
        bound = linear.get("gate_lower_bound")
        log_decay = bound * sigmoid(rate * f) if bound else -rate * np.logaddexp(0, f)

        state = np.exp(log_decay)[:, :, None] * memory.get("state", np.zeros((heads, size, size)))
        update = sigmoid(w["b_proj"] @ x)[:, None] * (v - np.einsum("hkv,hk->hv", state, k))
        memory["state"] = state + k[:, :, None] * update[:, None, :]
        out = rms(np.einsum("hkv,hk->hv", memory["state"], q), w["o_norm"], self.epsilon)
        gate = w["g_proj"] @ x if "g_proj" in w else w["g_b_proj"] @ (w["g_a_proj"] @ x)
        return w["o_proj"] @ (out.ravel() * sigmoid(gate))

    def mla(self, x, w, memory):
        heads, nope = self.config["num_attention_heads"], self.config["qk_nope_head_dim"]
        latent, shared_key = np.split(w["kv_a_proj_with_mqa"] @ x, [self.config["kv_lora_rank"]])
        expanded = (w["kv_b_proj"] @ rms(latent, w["kv_a_layernorm"], LATENT_EPSILON)).reshape(heads, -1)
        keys = remember(memory, "keys", np.hstack([expanded[:, :nope], np.tile(shared_key, (heads, 1))]))
        values = remember(memory, "values", expanded[:, nope:])

        if "q_proj" in w:
            queries = w["q_proj"] @ x
        else:
            query_latent = rms(w["q_a_proj"] @ x, w["q_a_layernorm"], LATENT_EPSILON)
            queries = w["q_b_proj"] @ query_latent
            if self.config.get("dsa_config") and "indexer" in w:
                selected = self.select(x, query_latent, w["indexer"], memory)
                keys, values = keys[selected], values[selected]

        scores = np.einsum("hc,shc->hs", queries.reshape(heads, -1), keys) / np.sqrt(keys.shape[-1])
        out = np.einsum("hs,shc->hc", softmax(scores), values).ravel()
        return w["o_proj"] @ (out * sigmoid(w["g_proj"] @ x) if "g_proj" in w else out)

    def select(self, x, query_latent, w, memory):
        index, key = self.config["dsa_config"], w["wk"] @ x
        if index["index_k_norm_type"] == "layernorm":
            key = rms(key - key.mean(), w["k_norm"], self.epsilon) + w["k_norm_bias"]
        else:
            key = rms(key, w["k_norm"], self.epsilon)
        queries = (w["wq_b"] @ query_latent).reshape(index["index_num_heads"], -1)
        products = remember(memory, "index_keys", key) @ queries.T
        scores = np.maximum(products, 0) @ (w["weights_proj"] @ x) / np.sqrt(queries.size)
        return self.choose(scores, index["index_topk"])

    def activate(self, gate, up):
        if self.config["hidden_act"] == "silu":
            return gate * sigmoid(gate) * up
        beta = self.config.get("activation_situ_beta") or 1
        linear_beta = self.config.get("activation_situ_linear_beta")
        up = linear_beta * np.tanh(up / linear_beta) if linear_beta else up
        return beta * np.tanh(gate / beta) * sigmoid(gate) * up

    def dense(self, x, w, names=("gate_proj", "up_proj", "down_proj")):
        gate, up, down = (w[name] for name in names)
        return down @ self.activate(gate @ x, up @ x)

    def route(self, x, w):
        config = self.config
        squash = softmax if config["moe_router_activation_func"] == "softmax" else sigmoid
        scores = squash(w["gate"] @ x)
        biased = scores + w["gate_bias"]
        if config["num_expert_group"] > max(1, config["topk_group"]):
            groups = biased.reshape(config["num_expert_group"], -1)
            best = self.choose(np.sort(groups)[:, -2:].sum(axis=1), config["topk_group"])
            biased = np.where(np.isin(np.arange(len(groups)), best)[:, None], groups, -np.inf).ravel()
        chosen = self.choose(biased, config["num_experts_per_token"])
        shares = scores[chosen]
        if config["moe_renormalize"] and len(chosen) > 1:
            shares = shares / (shares.sum() + 1e-20)
        return zip(chosen, config["routed_scaling_factor"] * shares, strict=True)

    def moe(self, x, w):
        has_latent = "routed_expert_down_proj" in w
        z = w["routed_expert_down_proj"] @ x if has_latent else x
        y = sum(
            share * self.dense(z, w["experts"][str(e)], ("w1", "w3", "w2")) for e, share in self.route(x, w)
        )
        if "routed_expert_norm" in w:
            y = rms(y, w["routed_expert_norm"], self.epsilon)
        if has_latent:
            y = w["routed_expert_up_proj"] @ y
        return y + self.dense(x, w["shared_experts"]) if "shared_experts" in w else y


def remember(memory, name, row):
    """Adds this token's row, and returns every token's."""
    memory[name] = np.concatenate([memory[name], row[None]]) if name in memory else row[None]
    return memory[name]
