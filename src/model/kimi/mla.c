/* Gated multi-head latent attention, and the indexer that makes it sparse.
 *
 * A token's cache row is one latent, from which every head's key and value could be made, and some key
 * channels that all heads share. They never are made: a head's key matrix is absorbed into its query, and
 * its value matrix is applied to the attended latent. So ranks share the heads, but each needs the whole row,
 * and runs the whole indexer: only a context group can divide those, by pages. */
#include <math.h>

#include "model/kimi/kimi.h"

/* Moonshot's code leaves the two latent norms at this default; some engines use rms_norm_eps. */
static const float LATENT_EPS = 1e-6F;

static void describe_indexer(struct kimi *k, int layer)
{
    const struct indexer_config *c = &k->config.indexer;
    struct model *m = &k->model;
    struct weight_table *t = &m->weights;
    struct indexer *w = &k->layers[layer].mla.indexer;
    t->part = PART_INDEXERS;
    weights_add_matrix(t, &w->key.matrix, "indexer.wk", c->head_width, m->width, WEIGHT_PRECISE);
    weights_add_matrix(t, &w->weights.matrix, "indexer.weights_proj", c->n_heads, m->width, WEIGHT_PRECISE);
    weights_add_projection(t, &w->queries, "indexer.wq_b", c->n_heads * c->head_width, k->config.mla.q_rank,
                           false);
    weights_add_gain(t, &w->key_gain, "indexer.k_norm", c->head_width);
    if (c->layer_norm)
        weights_add_bias(t, &w->key_bias, "indexer.k_norm", c->head_width);
    model_add_cache(
        m, (struct cache_part){CACHE_PAGED, layer, 1, c->head_width, .tensor = &w->keys, .is_index = true});
}

void mla_describe(struct kimi *k, int layer)
{
    const struct mla_config *c = &k->config.mla;
    struct model *m = &k->model;
    struct weight_table *t = &m->weights;
    struct mla *w = &k->layers[layer].mla;
    const int q_width = c->n_heads * (c->key_width + c->shared_width);
    const int head_rows = c->key_width + c->value_width;
    const struct cut heads = by_heads(c->n_heads);

    t->part = PART_ATTENTION;
    if (c->q_rank) {
        weights_add_matrix(t, &w->q_down, "q_a_proj", c->q_rank, m->width, WEIGHT_MATRIX);
        weights_add_gain(t, &w->q_gain, "q_a_layernorm", c->q_rank);
    }
    weights_add_matrix(t, &w->kv_down, "kv_a_proj_with_mqa", c->kv_rank + c->shared_width, m->width,
                       WEIGHT_SENSITIVE);
    weights_add_gain(t, &w->kv_gain, "kv_a_layernorm", c->kv_rank);
    weights_add(t, (struct weight_spec){&w->q_up, c->q_rank ? "q_b_proj.weight" : "q_proj.weight", q_width,
                                        c->q_rank ? c->q_rank : m->width, .outputs = heads});
    weights_add(t,
                (struct weight_spec){&w->absorb, "kv_b_proj.weight", c->kv_rank, c->key_width,
                                     .transform = TRANSPOSED, .n_heads = c->n_heads, .head_rows = head_rows});
    model_add_cache(
        m, (struct cache_part){CACHE_PAGED, layer, 1, c->kv_rank + c->shared_width, .tensor = &w->cache});
    if (c->gated)
        weights_add_linear(t, (struct linear_spec){&w->gate, "g_proj", c->n_heads * c->value_width, m->width,
                                                   .outputs = heads});
    if (k->layers[layer].has_indexer)
        describe_indexer(k, layer);
    t->part = PART_ATTENTION;
    weights_add(t, (struct weight_spec){&w->values, "kv_b_proj.weight", c->value_width, c->kv_rank,
                                        .n_heads = c->n_heads, .head_rows = head_rows,
                                        .first_row = c->key_width});
    weights_add_linear(
        t, (struct linear_spec){&w->out, "o_proj", m->width, c->n_heads * c->value_width, .inputs = heads});
}

/* The model also divides the heads' weights by a constant, which cannot change their ranking. */
static struct tensor select_positions(struct stream *s, const struct kimi *k, const struct indexer *w,
                                      const struct batch *batch, struct tensor key, struct tensor weights,
                                      struct tensor query_latent)
{
    op_norm(s, .y = key, .x = key, .gain = w->key_gain, .bias = w->key_bias, .eps = k->model.eps);
    op_cache_write(s, .cache = w->keys, .x = key, .batch = batch);
    const struct tensor selection = scratch_indices(s, key.n_rows, k->config.indexer.top_k);
    op_index_topk(s, .selection = selection, .queries = projected(s, query_latent, w->queries),
                  .weights = weights, .keys = w->keys, .batch = batch);
    return selection;
}

void mla_forward(struct stream *s, const struct kimi *k, const struct mla *w, const struct batch *batch,
                 struct tensor y, struct tensor x)
{
    const struct mla_config *c = &k->config.mla;
    const int n_heads = w->absorb->count; /* of this rank */
    const struct tensor queries = scratch_tensor(s, x.n_rows, n_heads * w->cache.width);
    const struct tensor query_latent = scratch_tensor(s, x.n_rows, c->q_rank);
    op_mla_prolog(s, .queries = queries, .query_latent = query_latent, .cache = w->cache, .x = x,
                  .q_down = w->q_down, .q_gain = w->q_gain, .q_up = w->q_up, .kv_down = w->kv_down,
                  .kv_gain = w->kv_gain, .absorb = w->absorb, .eps = LATENT_EPS, .batch = batch);

    struct linear_op linear = {.x = x};
    const struct tensor gate = linear_add(s, &linear, w->gate);
    const struct tensor index_key = linear_add(s, &linear, w->indexer.key);
    const struct tensor index_weights = linear_add(s, &linear, w->indexer.weights);
    stream_queue(s, OP_LINEAR, &linear);
    struct tensor selection = {0};
    if (tensor_exists(index_key))
        selection = select_positions(s, k, &w->indexer, batch, index_key, index_weights, query_latent);

    const struct tensor attended = scratch_tensor(s, x.n_rows, n_heads * c->kv_rank);
    op_attention(s, .y = attended, .q = queries, .keys = w->cache,
                 .values = tensor_columns(w->cache, 0, c->kv_rank), .selection = selection,
                 .n_heads = context_heads(c->n_heads, &k->model.place).n, .n_kv_heads = 1,
                 .scale = 1 / sqrtf((float)(c->key_width + c->shared_width)), .batch = batch);
    const struct tensor heads = scratch_tensor(s, x.n_rows, n_heads * c->value_width);
    op_head_linear(s, .y = tensor_by_head(heads, n_heads), .x = tensor_by_head(attended, n_heads),
                   .matrices = w->values);
    if (tensor_exists(gate))
        op_sigmoid_gate(s, .y = heads, .gate = gate);
    op_project(s, y, heads, w->out);
}
