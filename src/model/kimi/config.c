/* Reads a Kimi config, as Moonshot publishes it or as transformers saves a Kimi-Linear. The second has
 * other names for some fields, and lists each layer's kind. */
#include "base/alloc.h"
#include "model/kimi/kimi.h"

enum { MAX_EXPERTS = 1 << 14, MAX_CHOSEN = 1 << 10, MAX_RANK = 1 << 14, MAX_TAPS = 64, MAX_TOP_K = 1 << 20 };

static const char *spelled(const struct json_fields *f, const char *moonshot, const char *transformers)
{
    return !json_member(f->object, moonshot) && json_member(f->object, transformers) ? transformers
                                                                                     : moonshot;
}

/* Whether a list of layers, which counts from 1, names `layer`, which counts from 0. */
static bool lists_layer(const struct json_fields *f, const char *key, int layer, int n_layers)
{
    json_field_require(f, key);
    const json_t *list = json_field_array(f, key);
    bool listed = false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const double number = json_number_value(item);
        if (!config_is_whole(item) || number < 1)
            json_field_fail(f, key, "must list layers by their numbers, from 1 to %d", n_layers);
        listed |= number == layer + 1;
    }
    return listed;
}

/* Whether entry `layer` of a list of kinds is `yes`; or `fallback` if there is no list. */
static bool layer_is(const struct json_fields *f, const char *key, int layer, const char *yes, const char *no,
                     bool fallback)
{
    const json_t *list = json_field_array(f, key);
    const json_t *kind = json_array_get(list, (size_t)layer);
    if (list && !json_is_text(kind, yes) && !json_is_text(kind, no))
        json_field_fail(f, key, "must say \"%s\" or \"%s\" for each layer", yes, no);
    return list ? json_is_text(kind, yes) : fallback;
}

static bool layer_has_kda(const struct json_fields *f, int layer, int n_layers)
{
    const struct json_fields linear = json_field_object(f, "linear_attn_config");
    if (!json_member(linear.object, "kda_layers") && json_member(f->object, "layer_types"))
        return layer_is(f, "layer_types", layer, "linear_attention", "full_attention", false);
    const bool kda = lists_layer(&linear, "kda_layers", layer, n_layers);
    if (json_member(linear.object, "full_attn_layers") &&
        kda == lists_layer(&linear, "full_attn_layers", layer, n_layers))
        json_field_fail(&linear, "kda_layers",
                        "and full_attn_layers must name each layer once, counting from 1, but %s layer %d",
                        kda ? "both name" : "neither names", layer + 1);
    return kda;
}

static void read_layers(struct kimi *k, const struct json_fields *f)
{
    const int n_layers = k->model.n_layers;
    const struct json_fields dsa = json_field_object(f, "dsa_config");
    const int64_t n_dense = json_field_int(f, "first_k_dense_replace", 0, 0, MAX_LAYERS);
    const int period = config_size(f, "moe_layer_freq", 1, MAX_LAYERS);
    k->layers = xcalloc((size_t)n_layers, sizeof *k->layers);
    for (int i = 0; i < n_layers && *f->ok; i++) {
        struct kimi_layer *layer = &k->layers[i];
        layer->has_kda = layer_has_kda(f, i, n_layers);
        layer->has_indexer = dsa.object && lists_layer(&dsa, "dsa_layers", i, n_layers);
        layer->has_experts = k->config.moe.n_experts && layer_is(f, "mlp_layer_types", i, "sparse", "dense",
                                                                 i >= n_dense && i % period == 0);
        if (layer->has_kda && layer->has_indexer)
            json_field_fail(&dsa, "dsa_layers", "names layer %d, counting from 1, which is a KDA layer",
                            i + 1);
    }
}

static struct activation read_activation(const struct json_fields *f)
{
    if (json_field_choice(f, "hidden_act", 0, (const char *const[]){"silu", "situ", NULL}) == 0)
        return (struct activation){0};
    const double gate_cap = json_field_number(f, "activation_situ_beta", 0, 0, 1e9);
    return (struct activation){gate_cap > 0 ? (float)gate_cap : 1,
                               (float)json_field_number(f, "activation_situ_linear_beta", 0, 0, 1e9)};
}

static void read_kda(struct kda_config *c, const struct json_fields *config)
{
    const struct json_fields f = json_field_object(config, "linear_attn_config");
    c->n_heads =
        config_size(&f, "num_heads", config_size(config, "linear_num_heads", 0, MAX_HEADS), MAX_HEADS);
    c->head_width = config_size(&f, "head_dim", config_size(config, "linear_head_dim", 0, MAX_HEAD_WIDTH),
                                MAX_HEAD_WIDTH);
    c->n_taps = config_size(&f, "short_conv_kernel_size",
                            config_size(config, "linear_conv_kernel_dim", 0, MAX_TAPS), MAX_TAPS);
    const char *missing = !c->n_heads      ? "num_heads"
                          : !c->head_width ? "head_dim"
                          : !c->n_taps     ? "short_conv_kernel_size"
                                           : NULL;
    if (missing)
        json_field_require(&f, missing);
    c->lower_bound = (float)json_field_number(&f, "gate_lower_bound", 0, -1e6, -1e-6);
    c->full_rank_gate = json_field_bool(&f, "use_full_rank_gate", false);
}

static void read_mla(struct mla_config *c, const struct json_fields *f)
{
    c->n_heads = config_size(f, "num_attention_heads", 32, MAX_HEADS);
    c->q_rank = config_size(f, "q_lora_rank", 0, MAX_RANK);
    c->kv_rank = config_size(f, "kv_lora_rank", REQUIRED, MAX_RANK);
    c->key_width = config_size(f, "qk_nope_head_dim", REQUIRED, MAX_HEAD_WIDTH);
    json_field_require(f, "qk_rope_head_dim");
    c->shared_width = (int)json_field_int(f, "qk_rope_head_dim", 0, 0, MAX_HEAD_WIDTH);
    c->value_width = config_size(f, "v_head_dim", REQUIRED, MAX_HEAD_WIDTH);
    c->gated = json_field_bool(f, "mla_use_output_gate", false);
    if (!json_field_bool(f, "mla_use_nope", true))
        json_field_fail(f, "mla_use_nope", "is false, but Kimi's attention has no rotary positions");
    if (json_field_bool(f, "attention_bias", false))
        json_field_fail(f, "attention_bias", "is true, but Kimi's attention has no biases");
}

static void read_indexer(struct kimi_config *c, const struct json_fields *config)
{
    const struct json_fields f = json_field_object(config, "dsa_config");
    if (!f.object)
        return;
    c->indexer.n_heads = config_size(&f, "index_num_heads", REQUIRED, MAX_HEADS);
    c->indexer.head_width = config_size(&f, "index_head_dim", REQUIRED, MAX_HEAD_WIDTH);
    c->indexer.top_k = config_size(&f, "index_topk", REQUIRED, MAX_TOP_K);
    json_field_require(&f, "index_k_norm_type"); /* engines disagree on the default */
    c->indexer.layer_norm =
        json_field_choice(&f, "index_k_norm_type", 0, (const char *const[]){"rmsnorm", "layernorm", NULL});
    if (json_field_int(&f, "index_rope_dim", 0, 0, MAX_HEAD_WIDTH) != 0)
        json_field_fail(&f, "index_rope_dim", "must be 0: cairn does not rotate index keys");
    if (config_size(&f, "index_topk_freq", 1, MAX_LAYERS) != 1)
        json_field_fail(&f, "index_topk_freq", "must be 1: cairn does not share selections between layers");
    if (!c->mla.q_rank)
        json_field_fail(config, "q_lora_rank", "is missing, and the indexer reads the query's latent");
}

static void read_moe(struct moe_config *c, const struct json_fields *f)
{
    c->n_experts = (int)json_field_int(f, spelled(f, "num_experts", "num_local_experts"), 0, 0, MAX_EXPERTS);
    if (!c->n_experts)
        return;
    const char *chosen = spelled(f, "num_experts_per_token", "num_experts_per_tok");
    const char *groups = spelled(f, "num_expert_group", "n_group");
    c->n_chosen = config_size(f, chosen, REQUIRED, MIN(c->n_experts, MAX_CHOSEN));
    c->expert_width = config_size(f, "moe_intermediate_size", REQUIRED, MAX_WIDTH);
    c->shared_width =
        c->expert_width * (int)json_field_int(f, spelled(f, "num_shared_experts", "n_shared_experts"), 0, 0,
                                              MAX_WIDTH / c->expert_width);
    c->latent_width = config_size(f, "routed_expert_hidden_size", 0, MAX_WIDTH);
    c->latent_norm = json_field_bool(f, "latent_moe_use_norm", false) && c->latent_width;

    struct routing *r = &c->routing;
    r->softmax = json_field_choice(f, "moe_router_activation_func", 0,
                                   (const char *const[]){"sigmoid", "softmax", NULL});
    r->renormalize =
        json_field_bool(f, spelled(f, "moe_renormalize", "norm_topk_prob"), true) && c->n_chosen > 1;
    r->scale = (float)json_field_number(f, "routed_scaling_factor", 1, -1e9, 1e9);
    r->n_groups = config_size(f, groups, 1, c->n_experts);
    r->n_best_groups = config_size(f, "topk_group", 1, c->n_experts);
    if (r->n_groups > r->n_best_groups &&
        (c->n_experts % r->n_groups || c->n_experts / r->n_groups * r->n_best_groups < c->n_chosen))
        json_field_fail(
            f, groups, "must divide the experts, and leave %s of them in the best topk_group groups", chosen);
}

void kimi_read_config(struct model *m, const struct json_fields *config)
{
    struct kimi *k = (struct kimi *)m;
    m->context_tokens = config_size(config, spelled(config, "max_position_embeddings", "model_max_length"),
                                    4096, MAX_CONTEXT);
    m->block_layers = config_size(config, "attn_res_block_size", 0, MAX_LAYERS);
    m->advised_temperature = 1;
    m->advised_top_p = 0.95;
    k->config.activation = read_activation(config);
    k->config.dense_width = config_size(config, "intermediate_size", 11008, MAX_WIDTH);
    read_kda(&k->config.kda, config);
    read_mla(&k->config.mla, config);
    read_indexer(&k->config, config);
    read_moe(&k->config.moe, config);
    m->n_chosen_experts = k->config.moe.n_chosen;
    read_layers(k, config);
}
