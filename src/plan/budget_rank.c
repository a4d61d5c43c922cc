/* The part of budget.h that concerns one rank: what it allocates, and counting what it needs. */
#include "backend/count/count.h"
#include "base/alloc.h"
#include "plan/budget.h"
#include "plan/pictures.h"
#include "plan/planes.h"

enum { PLAN_COPIES = 6 }; /* of a step's page numbers, on a device with memory of its own */

static bool allocate_part(const struct budget *b, struct cache_part *part, const struct place *place,
                          struct backend *backend, struct error *err)
{
    *part->tensor = (struct tensor){0};
    if (!share_has(place->layers, part->layer))
        return true;
    const bool is_paged = part->kind == CACHE_PAGED;
    struct cache_plane planes[MAX_PLANES];
    const int n_planes = cache_planes(planes, part, backend->device, place);
    for (int i = 0; i < n_planes; i++)
        if (!backend_new_tensor(backend, i ? &part->scales : part->tensor, planes[i].type,
                                is_paged ? b->n_pages / b->layout.cp * PAGE_TOKENS : b->n_slots,
                                part->n_runs * planes[i].share.n, is_paged ? MEMORY_PAGES : MEMORY_SPARSE,
                                err))
            return false;
    part->tensor->scales = n_planes > 1 ? &part->scales : NULL;
    return true;
}

static bool has_tower(const struct model *m, const struct place *place)
{
    return m->vision && place_has_tower(place);
}

bool budget_has_tower(const struct model *m, int rank)
{
    const struct place place = layout_place(&m->layout, rank);
    return has_tower(m, &place);
}

bool budget_allocate(const struct budget *b, struct model *m, struct backend *backend,
                     struct step_tensors *step, struct error *err)
{
    for (struct cache_part *part = m->cache; part < m->cache + m->n_cache_parts; part++)
        if (!allocate_part(b, part, &m->place, backend, err))
            return false;
    const int sequence_words = sizeof(struct batch_sequence) / sizeof(int32_t);
    struct batch *batch = &step->batch;
    batch->context = m->place.context;
    batch->most_rows = b->step.n_rows;
    if (m->vision)
        m->vision->features = (struct tensor){0};
    return (!has_tower(m, &m->place) || pictures_allocate(b, m->vision, backend, &step->pictures, err)) &&
           backend_new_tensor(backend, &step->ids, DTYPE_I32, b->step.n_rows, 1, MEMORY_SPARSE, err) &&
           backend_new_tensor(backend, &batch->sequences, DTYPE_I32, budget_step_room(b).n_sequences,
                              sequence_words, MEMORY_PLAN, err) &&
           backend_new_tensor(backend, &batch->pages, DTYPE_I32, 1, b->step.n_pages, MEMORY_PLAN, err) &&
           backend_new_tensor(backend, &batch->outputs, DTYPE_I32, b->step.n_outputs, 1, MEMORY_SPARSE, err);
}

uint64_t budget_page_bytes(const struct model *m, const struct device *device, const struct place *place)
{
    return PAGE_TOKENS * cache_row_bytes(m, device, CACHE_PAGED, place);
}

uint64_t budget_slot_bytes(const struct model *m, const struct device *device, const struct place *place)
{
    return cache_row_bytes(m, device, CACHE_STATE, place);
}

/* What the host keeps beside the device's tensors. */
static uint64_t host_bytes(const struct budget *b, const struct model *m)
{
    const struct layout *l = &b->layout;
    const uint64_t row_bytes = m->vocab_size * sizeof(float);
    const uint64_t list_bytes = b->step.n_pages * sizeof(int32_t);
    const uint64_t pass_bytes = m->vision ? pass_input_bytes(b->pass, m->vision) : 0;
    uint64_t size_bytes = list_bytes / l->cp + (has_tower(m, &m->place) ? pass_bytes : 0);
    /* The driver has each group's step and pass, the logits of all steps in flight, three rows to sample in,
     * and batches to and from the disk. */
    if (m->place.rank == 0)
        size_bytes += l->dp * (list_bytes + pass_bytes) + b->handover_bytes + 2 * b->disk_batch_bytes +
                      ((uint64_t)l->pp * l->dp * b->step.n_outputs + 3) * row_bytes;
    if (layout_ranks(l) == 1)
        return size_bytes;
    /* Orders wait at each rank, and replies at the driver. */
    size_bytes += l->pp * list_bytes / l->cp + (has_tower(m, &m->place) ? pass_bytes : 0) + b->transfer_bytes;
    if (place_is_last_stage(&m->place))
        size_bytes += sizeof(float) * b->step.n_outputs * model_vocabulary(m, &m->place).n;
    if (m->place.rank == 0)
        size_bytes += list_bytes + l->dp * (b->step.n_outputs * row_bytes + b->transfer_bytes);
    return size_bytes;
}

/* What a device with memory of its own keeps there: the lists that it makes of a step's pages, and a pass. */
static uint64_t input_bytes(const struct budget *b, const struct model *m)
{
    return PLAN_COPIES * sizeof(int32_t) * b->step.n_pages +
           (has_tower(m, &m->place) ? pass_input_bytes(b->pass, m->vision) : 0);
}

static enum weight_class class_of(const struct weight_entry *e)
{
    if (!e->held.matrices.n || e->shape.use == WEIGHT_VECTOR)
        return CLASS_FIXED;
    if (e->owner == OWNER_TOWER) /* its table is small, and each patch mixes several rows of it */
        return e->shape.use == WEIGHT_TABLE ? CLASS_FIXED : CLASS_TOWER;
    if (e->shape.use == WEIGHT_TABLE && e->owner != OWNER_BOTH_ENDS)
        return CLASS_TABLE;
    return e->shape.is_experts ? CLASS_EXPERTS : CLASS_MATRIX;
}

static struct residency mark_streamed(const struct budget *b, struct model *m, const struct device *device)
{
    struct weight_table *t = &m->weights;
    if (!b->streams_weights)
        return (struct residency){0};
    struct weight_item *items = xcalloc(t->count, sizeof *items);
    for (size_t i = 0; i < t->count; i++) {
        const struct weight_source source = weight_entry_source(&t->entries[i]);
        items[i] = (struct weight_item){class_of(&t->entries[i]),
                                        t->entries[i].owner,
                                        source.shape.count,
                                        device->weight_bytes(device, &source.shape),
                                        weight_source_bytes(&source.shape),
                                        .piece_bytes = device->piece_bytes(device, &source)};
    }
    const struct residency r =
        residency_choose(items, t->count, b->weight_room_bytes[m->place.rank > 0], device->options.n_threads);
    for (size_t i = 0; i < t->count; i++)
        t->entries[i].is_streamed = items[i].is_streamed;
    free(items);
    return r;
}

static struct tensor first_rows(struct tensor t, int most)
{
    return tensor_rows(t, 0, MIN(t.n_rows, most));
}

/* Counts a small step, to find what the cache of experts may borrow of the memory of the largest. */
static void lend_to_experts(struct streaming_sizes *sizes, struct stream_sizes whole, const struct model *m,
                            struct backend *counter, const struct step_tensors *largest)
{
    struct batch batch = largest->batch;
    batch.sequences = first_rows(batch.sequences, SMALL_STEP_ROWS);
    batch.outputs = first_rows(batch.outputs, SMALL_STEP_ROWS);
    batch.most_rows = MIN(batch.most_rows, SMALL_STEP_ROWS);
    struct stream s = count_stream(counter);
    model_forward(&s, m, &batch, first_rows(largest->ids, SMALL_STEP_ROWS));
    sizes->kept_scratch_bytes = s.peak.scratch_bytes;
    sizes->kept_workspace_bytes = s.peak.workspace_bytes;
    const uint64_t n_fitting = (whole.scratch_bytes - s.peak.scratch_bytes) / sizes->expert_bytes +
                               (whole.workspace_bytes - s.peak.workspace_bytes) / sizes->expert_bytes;
    sizes->n_borrowed = (int)MIN(n_fitting, (uint64_t)sizes->n_layers * sizes->n_experts - sizes->n_cached);
}

static uint64_t token_read_bytes(const struct residency *r, double chosen_share)
{
    const int n_uncached = r->sizes.n_layers * r->sizes.n_experts - r->sizes.n_cached;
    const double missed_share = 1 - (double)r->sizes.n_borrowed / MAX(1, n_uncached);
    return r->matrices_read_bytes + (uint64_t)((double)r->experts_read_bytes * missed_share * chosen_share);
}

/* All its blocks have the same shapes. */
static void count_tower(struct stream *s, const struct vision *v, const struct vision_batch *pictures)
{
    unsigned counted = 0;
    for (int stage = 0; stage < vision_stages(v); stage++) {
        const unsigned kind = 1U << vision_stage_kind(v, stage);
        if (!(counted & kind))
            vision_run(s, v, stage, pictures);
        counted |= kind;
    }
}

struct rank_needs budget_measure(const struct budget *b, struct model *m, const struct device *device)
{
    struct backend *counter = count_backend_new(device);
    struct step_tensors tensors = {0};
    struct error cannot_fail;
    struct residency r = mark_streamed(b, m, device);
    int *originals = layer_originals(m);
    count_skip_repeats(counter, originals);
    weights_load(&m->weights, counter, &cannot_fail);
    budget_allocate(b, m, counter, &tensors, &cannot_fail);
    struct stream s = count_stream(counter);
    model_forward(&s, m, &tensors.batch, tensors.ids);
    scratch_release(&s, 0);
    count_skip_repeats(counter, NULL);
    if (has_tower(m, &m->place))
        count_tower(&s, m->vision, &tensors.pictures);
    if (r.sizes.n_layers)
        lend_to_experts(&r.sizes, s.peak, m, counter, &tensors);
    const struct rank_needs needs = {
        s.peak,
        r,
        token_read_bytes(&r, count_chosen_share(counter)),
        count_weight_bytes(counter) + streaming_bytes(&r.sizes, device->options.n_threads),
        s.peak.scratch_bytes + s.peak.workspace_bytes +
            (device->memory_bytes ? input_bytes(b, m) : host_bytes(b, m)),
        device->collective_bytes ? device->collective_bytes(device, &m->place) : 0};
    backend_close(counter);
    free(originals);
    return needs;
}
