#include "plan/totals.h"

#include "base/alloc.h"

static void add(struct total *sum, struct total more)
{
    sum->n_parameters += more.n_parameters;
    sum->size_bytes += more.size_bytes;
}

static struct total published(const struct weight_entry *e)
{
    const struct weight *w = &e->shape;
    const uint64_t n_values = (uint64_t)w->count * w->n_outputs * w->n_inputs;
    if (w->use != WEIGHT_VECTOR)
        return (struct total){n_values, weight_source_bytes(w)};
    const uint64_t n_stored = e->spec.transform == GIVEN         ? 0
                              : e->spec.transform == TIMES_OTHER ? 2 * n_values
                                                                 : n_values + (uint64_t)e->spec.n_padding;
    const enum dtype type = e->stored                     ? e->stored->values->type
                            : e->spec.is_published_in_f32 ? DTYPE_F32
                                                          : e->table->random_type;
    return (struct total){n_stored, n_stored * dtype_bytes(type)};
}

struct model_totals model_totals(const struct model *m)
{
    struct model_totals t = {0};
    for (const struct weight_entry *e = m->weights.entries; e < m->weights.entries + m->weights.count; e++) {
        if (e->part == PART_HEAD && m->tied) /* a second form of the embedding */
            continue;
        const struct total own = published(e);
        add(&t.parts[e->part], own);
        add(&t.all, own);
        if (e->part == PART_VISION)
            continue;
        add(&t.text, own);
        if (e->part == PART_EXPERTS)
            add(&t.chosen, (struct total){own.n_parameters / e->shape.count * m->n_chosen_experts,
                                          own.size_bytes / e->shape.count * m->n_chosen_experts});
        else if (e->part != PART_EMBEDDING || m->tied)
            add(&t.dense, own);
    }
    for (const struct cache_part *part = m->cache; part < m->cache + m->n_cache_parts; part++)
        t.token_values += part->kind == CACHE_PAGED ? (uint64_t)part->n_runs * part->width : 0;
    return t;
}

const char *model_part_name(enum model_part part)
{
    static const char *const names[MODEL_PARTS] = {
        [PART_EXPERTS] = "routed_experts",
        [PART_KDA] = "kda",
        [PART_SHARED_EXPERTS] = "shared_experts",
        [PART_ATTENTION] = "attention",
        [PART_LATENT] = "latent_projections",
        [PART_EMBEDDING] = "embedding",
        [PART_HEAD] = "head",
        [PART_DENSE] = "dense_ffn",
        [PART_ROUTERS] = "routers",
        [PART_INDEXERS] = "indexers",
        [PART_NORMS] = "norms",
        [PART_VISION] = "vision",
    };
    return names[part];
}

uint64_t model_stored_tensors(const struct model *m)
{
    uint64_t count = 0;
    for (const struct weight_entry *e = m->weights.entries; e < m->weights.entries + m->weights.count; e++)
        count += (uint64_t)MAX(1, e->spec.n_experts) * (e->shape.type == DTYPE_U8 ? 2 : 1);
    return count;
}
