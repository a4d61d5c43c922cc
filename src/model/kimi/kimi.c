/* Which sublayers make up each layer. */
#include "model/kimi/kimi.h"

#include "base/alloc.h"

/* When transformers saves a Kimi-Linear, it files the dense layers under the experts' name. */
static const char *dense_scope(const struct model *m, const char *scope)
{
    char *name = xasprintf("%sblock_sparse_moe.gate_proj.weight", scope);
    const bool renamed = m->checkpoint && checkpoint_find(m->checkpoint, name);
    free(name);
    return renamed ? "block_sparse_moe" : "mlp";
}

static void describe_layer(struct model *m, int layer, const char *scope)
{
    struct kimi *k = (struct kimi *)m;
    struct kimi_layer *w = &k->layers[layer];
    weights_scope(&m->weights, "%sself_attn.", scope);
    if (w->has_kda)
        kda_describe(k, layer);
    else
        mla_describe(k, layer);
    if (w->has_experts) {
        moe_describe(k, layer, scope);
    } else {
        weights_scope(&m->weights, "%s%s.", scope, dense_scope(m, scope));
        m->weights.part = PART_DENSE;
        ffn_describe(&m->weights, &w->dense, m->width, k->config.dense_width, false);
    }
}

static void attention(struct stream *s, const struct model *m, int layer, const struct step_inputs *inputs,
                      struct tensor y, struct tensor x)
{
    const struct kimi *k = (const struct kimi *)m;
    const struct kimi_layer *w = &k->layers[layer];
    if (w->has_kda)
        kda_forward(s, k, &w->kda, inputs->batch, y, x);
    else
        mla_forward(s, k, &w->mla, inputs->batch, y, x);
}

static void feed_forward(struct stream *s, const struct model *m, int layer, const struct step_inputs *inputs,
                         struct tensor y, struct tensor x)
{
    const struct kimi *k = (const struct kimi *)m;
    const struct kimi_layer *w = &k->layers[layer];
    if (w->has_experts)
        moe_forward(s, k, &w->moe, inputs->batch, y, x);
    else
        ffn_forward(s, &w->dense, k->config.activation, y, x);
}

static void release(struct model *m)
{
    free(((struct kimi *)m)->layers);
}

const struct family kimi_family = {
    .model_bytes = sizeof(struct kimi),
    .read_config = kimi_read_config,
    .describe_layer = describe_layer,
    .attention = attention,
    .feed_forward = feed_forward,
    .release = release,
};
