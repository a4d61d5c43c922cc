/* Which part of each weight a rank has, and giving those parts to a back end. */
#include "base/log.h"
#include "model/weights.h"

uint64_t weight_source_bytes(const struct weight *w)
{
    const uint64_t n_values = (uint64_t)w->count * w->n_outputs * w->n_inputs;
    return w->type == DTYPE_U8 ? n_values / 2 + n_values / MXFP4_RUN : n_values * dtype_bytes(w->type);
}

static bool has_any(const struct weight_entry *e, const struct place *p)
{
    switch (e->owner) {
    case OWNER_TOWER:
        return place_has_tower(p);
    case OWNER_FIRST_STAGE:
        return place_is_first_stage(p);
    case OWNER_LAST_STAGE:
        return place_is_last_stage(p);
    case OWNER_BOTH_ENDS:
        return place_is_first_stage(p) || place_is_last_stage(p);
    default: /* what comes from the config serves all layers */
        return (share_has(p->layers, e->owner) || e->spec.transform == GIVEN) &&
               (!e->spec.is_addend || p->tensor.index == 0);
    }
}

static struct window window_of(const struct weight_entry *e, const struct place *p)
{
    const struct weight_spec *spec = &e->spec;
    if (!has_any(e, p))
        return (struct window){0};
    struct window w = {{0, e->shape.count},
                       cut_share(spec->outputs, spec->n_outputs, p),
                       cut_share(spec->inputs, spec->n_inputs, p)};
    if (spec->n_heads && e->owner != OWNER_TOWER)
        w.matrices = cut_share(by_heads(spec->n_heads), spec->n_heads, p);
    const int inner_width = spec->outputs.rule ? spec->n_outputs : spec->n_inputs;
    if (spec->n_experts)
        w.matrices = experts_held(place_experts(spec->n_experts, inner_width, p), p->data.index);
    return w;
}

uint64_t weights_load_bytes(const struct weight_table *t)
{
    uint64_t size_bytes = 0;
    for (const struct weight_entry *e = t->entries; e < t->entries + t->count; e++) {
        if (!e->held.matrices.n || e->is_streamed)
            continue;
        const struct weight shape = weight_entry_source(e).shape;
        size_bytes += weight_source_bytes(&shape);
    }
    return size_bytes;
}

uint64_t weights_select(struct weight_table *t, const struct place *place)
{
    for (struct weight_entry *e = t->entries; e < t->entries + t->count; e++) {
        e->held = window_of(e, place);
        e->is_streamed = false;
    }
    return weights_load_bytes(t);
}

bool weights_load(struct weight_table *t, struct backend *backend, struct error *err)
{
    struct progress progress = progress_start("loading weights", PROGRESS_BYTES, 0, weights_load_bytes(t));
    bool ok = true;
    t->read_bytes = 0;
    for (struct weight_entry *e = t->entries; ok && e < t->entries + t->count; e++) {
        *e->spec.handle = NULL;
        if (!e->held.matrices.n)
            continue;
        const struct weight_source source = weight_entry_source(e);
        ok = (*e->spec.handle = backend_add_weight(backend, &source, err)) != NULL;
        if (t->read_bytes) /* a back end that only counts reads nothing, and has no time for clocks */
            progress_update(&progress, t->read_bytes);
    }
    progress_end(&progress);
    return ok;
}
