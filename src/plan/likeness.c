#include "plan/likeness.h"

#include "base/alloc.h"

/* A polynomial hash. Its inputs are few, and are sizes that nobody chose for it. */
static uint64_t mix(uint64_t hash, int64_t value)
{
    hash = (hash + (uint64_t)value + 1) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 29;
}

/* The few ways in which a table's dimensions are cut. */
struct dimensions {
    struct dimension {
        struct cut cut;
        int length, n_experts;
    } * list;
    size_t count, capacity;
    bool has_addends;
};

static void add_dimension(struct dimensions *all, struct dimension d)
{
    if (d.cut.rule == CUT_NONE)
        return;
    for (size_t i = 0; i < all->count; i++)
        if (memcmp(&all->list[i], &d, sizeof d) == 0)
            return;
    all->list = xgrow(all->list, &all->capacity, all->count + 1, sizeof *all->list);
    all->list[all->count++] = d;
}

/* The cache is cut by the same heads as the weights that fill it. */
static struct dimensions dimensions_of(const struct weight_table *t)
{
    struct dimensions all = {0};
    for (const struct weight_entry *e = t->entries; e < t->entries + t->count; e++) {
        const struct weight_spec *s = &e->spec;
        add_dimension(&all, (struct dimension){s->outputs, s->n_outputs, s->n_experts});
        add_dimension(&all, (struct dimension){s->inputs, s->n_inputs, s->n_experts});
        all.has_addends |= s->is_addend;
    }
    return all;
}

static uint64_t rank_signature(const struct model *m, const struct dimensions *all, const struct place *p)
{
    uint64_t hash = mix(mix(0, p->rank == 0), p->pipeline.index);
    hash = mix(hash, m->vision && place_has_tower(p));
    hash = mix(hash, all->has_addends && p->tensor.index == 0);
    for (size_t i = 0; i < all->count; i++) {
        const struct dimension d = all->list[i];
        hash = mix(hash, cut_share(d.cut, d.length, p).n);
        if (d.cut.rule == CUT_HEADS)
            hash = mix(hash, context_heads(d.cut.n_heads, p).n);
        if (d.n_experts)
            hash = mix(hash, experts_held(place_experts(d.n_experts, d.length, p), p->data.index).n);
    }
    return hash;
}

struct rank_kinds rank_kinds_of(const struct model *m)
{
    const size_t n_ranks = (size_t)layout_ranks(&m->layout);
    struct rank_kinds k = {0, xcalloc(n_ranks, sizeof *k.list), xcalloc(n_ranks, sizeof *k.of_rank)};
    uint64_t *signatures = xcalloc(n_ranks, sizeof *signatures);
    struct dimensions all = dimensions_of(&m->weights);
    for (int rank = 0; rank < (int)n_ranks; rank++) {
        const struct place place = layout_place(&m->layout, rank);
        signatures[k.count] = rank_signature(m, &all, &place);
        int kind = 0;
        while (signatures[kind] != signatures[k.count])
            kind++;
        if (kind == k.count)
            k.list[k.count++].first_rank = rank;
        k.list[kind].n_ranks++;
        k.of_rank[rank] = kind;
    }
    free(all.list);
    free(signatures);
    return k;
}

void rank_kinds_free(struct rank_kinds *k)
{
    free(k->list);
    free(k->of_rank);
    *k = (struct rank_kinds){0};
}

int *layer_originals(const struct model *m)
{
    const struct weight_table *t = &m->weights;
    uint64_t *signatures = xcalloc((size_t)m->n_layers, sizeof *signatures);
    int *originals = xcalloc((size_t)m->n_layers, sizeof *originals);
    for (const struct weight_entry *e = t->entries; e < t->entries + t->count; e++) {
        if (e->owner < 0 || !e->held.matrices.n)
            continue;
        const int form = (int)e->shape.type << 4 | (int)e->shape.use << 1 | e->is_streamed;
        signatures[e->owner] = mix(mix(signatures[e->owner], (int64_t)e->held.matrices.n << 32 | form),
                                   (int64_t)e->held.outputs.n << 32 | e->held.inputs.n);
    }
    for (int layer = 0; layer < m->n_layers; layer++)
        while (signatures[originals[layer]] != signatures[layer])
            originals[layer]++;
    originals[m->n_layers - 1] = m->n_layers - 1;
    free(signatures);
    return originals;
}
