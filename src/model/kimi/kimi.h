/* The Kimi family: K3.1 Pro, K3 and Kimi-Linear. Its features follow the config's fields, not its name.
 *
 * A layer attends by KDA, a recurrence with a state of fixed size, or by MLA, which keeps a latent row for
 * each token. In K3.1 an indexer chooses the few rows that MLA reads. The feed-forward network is dense, or
 * a mixture of experts. Nothing encodes positions. */
#pragma once

#include "model/family.h"
#include "model/layers/ffn.h"

/* Widths that are 0 turn their feature off. */
struct kimi_config {
    struct activation activation;
    int dense_width;
    struct kda_config {
        int n_heads, head_width, n_taps;
        float lower_bound;
        bool full_rank_gate;
    } kda;
    struct mla_config {
        int n_heads, q_rank, kv_rank, key_width, shared_width, value_width;
        bool gated;
    } mla;
    struct indexer_config {
        int n_heads, head_width, top_k;
        bool layer_norm;
    } indexer;
    struct moe_config {
        int n_experts, n_chosen, expert_width, shared_width, latent_width;
        bool latent_norm;
        struct routing routing;
    } moe;
};

struct kda {
    struct kda_channel { /* q, k and v */
        struct projection projection;
        const struct weight *taps;
        struct tensor history;
    } channels[3];
    struct projection decay_down, decay_up, beta, gate_down, gate, out;
    const struct weight *decay_bias, *rate, *gain;
    struct tensor state;
};

struct indexer {
    struct projection queries, key, weights;
    const struct weight *key_gain, *key_bias;
    struct tensor keys;
};

struct mla {
    const struct weight *q_down, *q_gain, *q_up, *kv_down, *kv_gain, *absorb, *values;
    struct projection gate, out;
    struct tensor cache;
    struct indexer indexer;
};

struct moe {
    struct projection router, latent_down, latent_up;
    const struct weight *router_bias, *latent_gain, *gate, *up, *down;
    struct ffn shared;
};

struct kimi_layer {
    bool has_kda, has_indexer, has_experts;
    struct kda kda;
    struct mla mla;
    struct moe moe;
    struct ffn dense;
};

struct kimi {
    struct model model;
    struct kimi_config config;
    struct kimi_layer *layers;
};

/* K3 and K3.1 keep more of their small tensors in f32 than Kimi-Linear does. */
static inline bool kimi_is_k3(const struct kimi *k)
{
    return k->config.kda.full_rank_gate;
}

void kimi_read_config(struct model *m, const struct json_fields *config);

/* Each adds its weights under the table's current scope. */
void kda_describe(struct kimi *k, int layer);
void mla_describe(struct kimi *k, int layer);
void moe_describe(struct kimi *k, int layer, const char *scope);

void kda_forward(struct stream *s, const struct kimi *k, const struct kda *w, const struct batch *batch,
                 struct tensor y, struct tensor x);
void mla_forward(struct stream *s, const struct kimi *k, const struct mla *w, const struct batch *batch,
                 struct tensor y, struct tensor x);
void moe_forward(struct stream *s, const struct kimi *k, const struct moe *w, const struct batch *batch,
                 struct tensor y, struct tensor x);
