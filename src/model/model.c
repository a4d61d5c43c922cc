/* Opening a model: choosing its family, and reading what all configs have. */
#include "model/model.h"

#include <math.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "model/family.h"
#include "model/vision/towers.h"

/* A text model, perhaps a tower, and where their checkpoint keeps the former. */
static const struct architecture {
    const char *model_type;
    const struct family *family;
    const struct tower *tower;
    const char *stack_scope, *head_scope; /* if config.json has a text_config */
} architectures[] = {
    {"kimi_k31", &kimi_family, &kimi_tower, "language_model.model.", "language_model."},
    {"kimi_k3", &kimi_family, &kimi_tower, "language_model.model.", "language_model."},
    {"kimi_linear", &kimi_family, NULL, "language_model.model.", "language_model."},
    {"llama", &llama_family, NULL, "language_model.model.", "language_model."},
    {"qwen3", &qwen3_family, NULL, "language_model.model.", "language_model."},
    {"idefics3", &llama_family, &idefics3_tower, "model.text_model.", ""},
};

enum { MAX_VOCABULARY = 1 << 24 };

int config_size(const struct json_fields *config, const char *key, int fallback, int max)
{
    if (fallback == REQUIRED)
        json_field_require(config, key);
    return (int)json_field_int(config, key, fallback == REQUIRED ? 1 : fallback, 1, max);
}

bool config_is_whole(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
}

void model_add_cache(struct model *m, struct cache_part part)
{
    m->cache = xgrow(m->cache, &m->cache_capacity, m->n_cache_parts + 1, sizeof *m->cache);
    m->cache[m->n_cache_parts++] = part;
}

struct share cache_part_share(const struct cache_part *part, const struct place *place)
{
    return share_has(place->layers, part->layer) ? cut_share(part->cut, part->width, place)
                                                 : (struct share){0};
}

static const struct architecture *find_architecture(const struct json_fields *top)
{
    json_field_require(top, "model_type");
    const char *type = json_field_string(top, "model_type", "");
    struct buffer known = {0};
    const struct architecture *found = NULL;
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        buffer_printf(&known, "%s%s", i ? ", " : "", architectures[i].model_type);
        if (strcmp(type, architectures[i].model_type) == 0)
            found = &architectures[i];
    }
    if (!found)
        json_field_fail(top, "model_type",
                        "is \"%.80s\", an architecture that cairn does not run; choose a model of type %s",
                        type, buffer_text(&known));
    buffer_free(&known);
    return found;
}

static void read_storage(struct weight_table *t, const struct json_fields *config)
{
    const char *type = json_field_string(config, "dtype", json_field_string(config, "torch_dtype", ""));
    t->random_type = strcmp(type, "float32") == 0   ? DTYPE_F32
                     : strcmp(type, "float16") == 0 ? DTYPE_F16
                                                    : DTYPE_BF16;
    const struct json_fields quantization = json_field_object(config, "quantization_config");
    if (json_object_size(quantization.object) == 0)
        return;
    const char *format =
        json_field_string(&quantization, "format", json_field_string(&quantization, "quant_method", ""));
    t->random_experts_are_mxfp4 = strcmp(format, "mxfp4-pack-quantized") == 0;
    if (!t->random_experts_are_mxfp4)
        json_field_fail(
            config, "quantization_config",
            "describes \"%.80s\" weights, but cairn reads BF16, F16, F32 and mxfp4-pack-quantized; use the "
            "original checkpoint, with --quantize if it is too large",
            format);
}

void model_read_stop_ids(struct model *m, const struct json_fields *config)
{
    const json_t *ids = json_member(config->object, "eos_token_id");
    for (size_t i = 0; ids && i < (json_is_array(ids) ? json_array_size(ids) : 1); i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        const double value = json_number_value(id);
        if (!config_is_whole(id))
            json_field_fail(config, "eos_token_id", "must be a token id, or a list of them");
        else if (value >= 0 && value < m->vocab_size)
            id_list_add(&m->stop_ids, (int32_t)value);
    }
}

static void read_vision(struct model *m, const struct json_fields *top)
{
    struct vision *v = m->vision = xcalloc(1, sizeof *v);
    v->feature_width = m->width;
    m->tower->read_config(v, top);
    v->blocks = xcalloc((size_t)v->n_blocks, sizeof *v->blocks);
    if (v->pad_id >= m->vocab_size)
        json_field_fail(top, "vision_config", "needs a placeholder token, but id %d is not in the vocabulary",
                        v->pad_id);
    if (!*top->ok)
        error_prefix(top->err, "the vision tower cannot be run (`serve --text-only` does without it)");
}

static void drop_vision(struct model *m, const char *reason)
{
    if (m->vision) {
        free(m->vision->blocks);
        free(m->vision->rotary_frequencies);
    }
    free(m->vision);
    m->vision = NULL;
    m->no_vision = reason;
}

static struct model *from_config(const json_t *json, bool with_images, struct error *err)
{
    bool ok = true;
    const struct json_fields top = {.object = json, .code = ERR_UNSUPPORTED, .ok = &ok, .err = err};
    const struct architecture *architecture = find_architecture(&top);
    if (!architecture)
        return NULL;
    const struct family *family = architecture->family;
    const bool nested = json_member(json, "text_config") != NULL;
    const struct json_fields config = nested ? json_field_object(&top, "text_config") : top;

    struct model *m = xcalloc(1, family->model_bytes);
    m->family = family;
    m->stack_scope = nested ? architecture->stack_scope : "model.";
    m->head_scope = nested ? architecture->head_scope : "";
    m->tower = json_member(json, "vision_config") ? architecture->tower : NULL;
    m->no_vision = m->tower ? "the model was opened without its vision tower" : "this model reads only text";
    m->vocab_size = config_size(&config, "vocab_size", REQUIRED, MAX_VOCABULARY);
    m->width = config_size(&config, "hidden_size", REQUIRED, MAX_WIDTH / 8);
    m->n_layers = config_size(&config, "num_hidden_layers", REQUIRED, MAX_LAYERS);
    m->eps = (float)json_field_number(&config, "rms_norm_eps", 1e-6, 0, 1);
    m->tied = json_field_bool(&config, "tie_word_embeddings", false);
    model_read_stop_ids(m, &top);
    model_read_stop_ids(m, &config);
    read_storage(&m->weights, &top);
    read_storage(&m->weights, &config);
    family->read_config(m, &config);
    if (ok && m->tower && with_images)
        read_vision(m, &top);
    if (ok)
        return m;
    model_close(m);
    return NULL;
}

static uint64_t json_checksum(const json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS);
    const uint64_t sum = checksum(text, strlen(text), 0);
    free(text);
    return sum;
}

struct model *model_open(const char *folder, struct model_options options, struct error *err)
{
    char *path = xasprintf("%s/%s", folder, options.config_name ? options.config_name : "config.json");
    json_t *json = json_read_object(path, err);
    struct model *m = json ? from_config(json, options.with_images, err) : NULL;
    if (json && !m)
        error_prefix(err, "%s", path);
    if (m) {
        m->folder = xstrdup(folder);
        m->options = options;
        m->config_checksum = json_checksum(json);
    }
    json_decref(json);
    free(path);
    if (!m || (!options.random_weights && !(m->checkpoint = checkpoint_open(folder, err))))
        goto fail;
    m->weights.checkpoint = m->checkpoint;
    stack_describe(m, !m->tied || options.quantized);
    if (m->vision && m->checkpoint && !checkpoint_find(m->checkpoint, m->tower->first_tensor))
        drop_vision(m, "this checkpoint lacks the weights of the vision tower");
    m->weights.owner = OWNER_TOWER;
    m->weights.part = PART_VISION;
    if (m->vision)
        m->tower->describe(m->vision, &m->weights);
    if (weights_check(&m->weights, err) && model_divide(m, &ONE_RANK, 0, err))
        return m;
fail:
    model_close(m);
    return NULL;
}

void model_close(struct model *m)
{
    if (!m)
        return;
    m->family->release(m);
    drop_vision(m, NULL);
    weights_free(&m->weights);
    checkpoint_close(m->checkpoint);
    id_list_free(&m->stop_ids);
    free(m->cache);
    free(m->sites);
    free(m->folder);
    free(m);
}
