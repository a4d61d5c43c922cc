/* Dense Qwen3: Llama with a norm on each head's queries and keys. */
#include "model/llama/llama.h"

/* Here transformers tells null from a field that is left out. */
static bool is_null(const struct json_fields *config, const char *key)
{
    return json_is_null(json_object_get(config->object, key));
}

/* Published configs name a window that no layer uses, so only one that a layer has is refused. */
static void refuse_sliding_windows(const struct model *m, const struct json_fields *config)
{
    static const char reason[] = "cairn does not run sliding windows; use a model without them";
    const json_t *types = json_field_array(config, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++)
        if (!json_is_text(json_array_get(types, i), "full_attention"))
            json_field_fail(config, "layer_types", "has a layer that is not \"full_attention\", but %s",
                            reason);
    if (!types && json_field_bool(config, "use_sliding_window", false) &&
        !is_null(config, "sliding_window") &&
        json_field_int(config, "max_window_layers", 28, 0, MAX_LAYERS) < m->n_layers)
        json_field_fail(config, "use_sliding_window", "is true, but %s", reason);
}

void qwen3_read_config(struct model *m, const struct json_fields *config)
{
    refuse_sliding_windows(m, config);
    llama_read_config(m, config,
                      (struct llama_variant){.context_tokens = 32768,
                                             .n_kv_heads = is_null(config, "num_key_value_heads") ? 0 : 32,
                                             .head_width = 128,
                                             .head_norms = true});
}
