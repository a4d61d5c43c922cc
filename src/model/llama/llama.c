/* Llama: grouped-query attention with rotary positions, and a dense feed-forward network. */
#include "model/llama/llama.h"

#include <math.h>

#include "base/alloc.h"
#include "model/layers/ffn.h"
#include "model/llama/rope.h"

struct llama_layer {
    struct projection q, k, v, out;
    const struct weight *q_gain, *k_gain; /* only with head norms */
    struct tensor keys, values;
    struct ffn ffn;
};

struct llama {
    struct model model;
    int n_heads, n_kv_heads, head_width, inner_width;
    bool attention_biases, ffn_biases, head_norms;
    struct rope rope;
    const struct weight *frequencies;
    struct llama_layer *layers;
};

void llama_read_config(struct model *m, const struct json_fields *config, struct llama_variant variant)
{
    struct llama *l = (struct llama *)m;
    m->context_tokens = config_size(config, "max_position_embeddings", variant.context_tokens, MAX_CONTEXT);
    l->inner_width = config_size(config, "intermediate_size", REQUIRED, MAX_WIDTH);
    l->n_heads = config_size(config, "num_attention_heads", REQUIRED, MAX_HEADS);
    l->n_kv_heads = config_size(config, "num_key_value_heads",
                                variant.n_kv_heads ? variant.n_kv_heads : l->n_heads, MAX_HEADS);
    l->head_width = config_size(
        config, "head_dim", variant.head_width ? variant.head_width : m->width / l->n_heads, MAX_HEAD_WIDTH);
    l->attention_biases = json_field_bool(config, "attention_bias", false);
    l->ffn_biases = variant.ffn_biases;
    l->head_norms = variant.head_norms;
    json_field_choice(config, "hidden_act", 0, (const char *const[]){"silu", "swish", NULL});
    if (l->n_heads % l->n_kv_heads)
        json_field_fail(config, "num_key_value_heads", "comes to %d, but must divide num_attention_heads",
                        l->n_kv_heads);
    if (l->head_width % 2 || l->head_width == 0 || l->head_width > MAX_HEAD_WIDTH)
        json_field_fail(config, "head_dim", "comes to %d, but must be even and from 2 to %d", l->head_width,
                        MAX_HEAD_WIDTH);
    else
        rope_read(&l->rope, config, l->head_width, &m->context_tokens);
    l->layers = xcalloc((size_t)m->n_layers, sizeof *l->layers);
}

static void read_plain_config(struct model *m, const struct json_fields *config)
{
    llama_read_config(m, config,
                      (struct llama_variant){.context_tokens = 2048,
                                             .ffn_biases = json_field_bool(config, "mlp_bias", false)});
}

static void describe_layer(struct model *m, int layer, const char *scope)
{
    struct llama *l = (struct llama *)m;
    struct llama_layer *w = &l->layers[layer];
    struct weight_table *t = &m->weights;
    const int q_width = l->n_heads * l->head_width;
    const int kv_width = l->n_kv_heads * l->head_width;
    t->part = PART_ATTENTION;
    if (layer == 0)
        weights_add(t, (struct weight_spec){&l->frequencies, "rope", 1, l->head_width / 2, WEIGHT_VECTOR,
                                            .transform = GIVEN, .given = l->rope.frequencies});
    weights_scope(t, "%sself_attn.", scope);
    const struct cut heads = by_heads(l->n_heads);
    const struct cut key_heads = {CUT_KEY_HEADS, l->n_heads, l->n_kv_heads};
    const bool biased = l->attention_biases;
    weights_add_linear(
        t, (struct linear_spec){&w->q, "q_proj", q_width, m->width, .outputs = heads, .with_bias = biased});
    weights_add_linear(t, (struct linear_spec){&w->k, "k_proj", kv_width, m->width, .outputs = key_heads,
                                               .use = WEIGHT_SENSITIVE, .with_bias = biased});
    weights_add_linear(t, (struct linear_spec){&w->v, "v_proj", kv_width, m->width, .outputs = key_heads,
                                               .use = WEIGHT_SENSITIVE, .with_bias = biased});
    weights_add_linear(
        t, (struct linear_spec){&w->out, "o_proj", m->width, q_width, .inputs = heads, .with_bias = biased});
    if (l->head_norms) {
        weights_add_gain(t, &w->q_gain, "q_norm", l->head_width);
        weights_add_gain(t, &w->k_gain, "k_norm", l->head_width);
    }
    weights_scope(t, "%smlp.", scope);
    t->part = PART_DENSE;
    ffn_describe(t, &w->ffn, m->width, l->inner_width, l->ffn_biases);
    model_add_cache(m, (struct cache_part){CACHE_PAGED, layer, 1, kv_width, &w->keys, .cut = key_heads});
    model_add_cache(m, (struct cache_part){CACHE_PAGED, layer, 1, kv_width, &w->values, .cut = key_heads});
}

static void begin_step(struct stream *s, const struct model *m, struct step_inputs *inputs, int n_rows)
{
    const struct llama *l = (const struct llama *)m;
    inputs->angles = scratch_tensor(s, n_rows, l->head_width);
    op_rope_angles(s, .angles = inputs->angles, .frequencies = l->frequencies, .gain = l->rope.gain,
                   .batch = inputs->batch);
}

static void norm_each_head(struct stream *s, const struct llama *l, struct tensor x,
                           const struct weight *gain)
{
    const struct tensor heads = tensor_by_head(x, x.width / l->head_width);
    op_norm(s, .y = heads, .x = heads, .gain = gain, .eps = l->model.eps);
}

static void attention(struct stream *s, const struct model *m, int layer, const struct step_inputs *inputs,
                      struct tensor y, struct tensor x)
{
    const struct llama *l = (const struct llama *)m;
    const struct llama_layer *w = &l->layers[layer];
    struct linear_op linear = {.x = x};
    const struct tensor q = linear_add(s, &linear, w->q);
    const struct tensor k = linear_add(s, &linear, w->k);
    const struct tensor v = linear_add(s, &linear, w->v);
    stream_queue(s, OP_LINEAR, &linear);

    if (l->head_norms) {
        norm_each_head(s, l, q, w->q_gain);
        norm_each_head(s, l, k, w->k_gain);
    }
    op_rope(s, .x = q, .angles = inputs->angles);
    op_rope(s, .x = k, .angles = inputs->angles);
    op_cache_write(s, .cache = w->keys, .x = k, .batch = inputs->batch);
    op_cache_write(s, .cache = w->values, .x = v, .batch = inputs->batch);
    const struct tensor heads = scratch_tensor(s, x.n_rows, q.width);
    const struct share shared = context_heads(l->n_heads, &m->place);
    const int heads_per_key = l->n_heads / l->n_kv_heads;
    op_attention(s, .y = heads, .q = q, .keys = w->keys, .values = w->values, .n_heads = shared.n,
                 .n_kv_heads = k.width / l->head_width, .heads_per_key = heads_per_key,
                 .n_skipped_heads = shared.first % heads_per_key, .scale = 1 / sqrtf((float)l->head_width),
                 .batch = inputs->batch);
    op_project(s, y, heads, w->out);
}

static void feed_forward(struct stream *s, const struct model *m, int layer, const struct step_inputs *inputs,
                         struct tensor y, struct tensor x)
{
    (void)inputs;
    ffn_forward(s, &((const struct llama *)m)->layers[layer].ffn, (struct activation){0}, y, x);
}

static void release(struct model *m)
{
    free(((struct llama *)m)->layers);
}

#define VARIANT(reader)                                                                                    \
    {                                                                                                      \
        .model_bytes = sizeof(struct llama), .read_config = (reader), .describe_layer = describe_layer,    \
        .begin_step = begin_step, .attention = attention, .feed_forward = feed_forward, .release = release \
    }

const struct family llama_family = VARIANT(read_plain_config);
const struct family qwen3_family = VARIANT(qwen3_read_config);
