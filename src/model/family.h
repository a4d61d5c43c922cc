/* What a family supplies: its config, its layers' tables, and two sublayers. The embedding, the residual
 * stream, its norms and the head are the same for all.
 *
 * The ranks of a tensor group all have a sublayer's input, and each leaves a part of its result, which the
 * stack sums. */
#pragma once

#include "base/json.h"
#include "model/model.h"

/* What all layers of one step read. */
struct step_inputs {
    const struct batch *batch;
    struct tensor angles; /* if the family rotates */
};

struct family {
    size_t model_bytes; /* of its own struct, which begins with a struct model and starts zeroed */
    void (*read_config)(struct model *m, const struct json_fields *config);
    /* Adds a layer's weights and cache. `scope` begins the names of its tensors. */
    void (*describe_layer)(struct model *m, int layer, const char *scope);
    void (*begin_step)(struct stream *s, const struct model *m, struct step_inputs *inputs,
                       int n_rows); /* optional */
    void (*attention)(struct stream *s, const struct model *m, int layer, const struct step_inputs *inputs,
                      struct tensor y, struct tensor x);
    void (*feed_forward)(struct stream *s, const struct model *m, int layer, const struct step_inputs *inputs,
                         struct tensor y, struct tensor x);
    void (*release)(struct model *m);
};

extern const struct family kimi_family, llama_family, qwen3_family;

/* Bounds on a config, far above any real model's, that keep the products of its sizes within an int. */
enum {
    MAX_LAYERS = 1 << 12,
    MAX_HEADS = 1 << 10,
    MAX_HEAD_WIDTH = 1 << 10,
    MAX_WIDTH = 1 << 20,
    MAX_CONTEXT = 1 << 30
};

/* A size from 1 to `max`, which the config must give if `fallback` is REQUIRED. */
enum { REQUIRED = -1 };
int config_size(const struct json_fields *config, const char *key, int fallback, int max);

/* For a member of a list. Some tools write 2 as 2.0. */
bool config_is_whole(const json_t *value);

void model_add_cache(struct model *m, struct cache_part part);

/* The weights outside a family's sublayers, and through `describe_layer` all the rest. */
void stack_describe(struct model *m, bool own_head);
