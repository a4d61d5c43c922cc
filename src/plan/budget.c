#include "plan/budget.h"

#include "backend/count/count.h"
#include "base/alloc.h"
#include "base/units.h"
#include "plan/pictures.h"

enum {
    MIN_STEP_TOKENS = 16,
    LOGITS_BYTES = 32 << 20, /* in one step, unless its sequences need more; only scoring wants so many */
    LEAST_PAGES = 2,
    TRANSFER_PAGES_BYTES = 8 << 20,
    SNAPSHOTS_PER_SEQUENCE = 16,
    SNAPSHOTS_OF_ONE_CHAT = 3,
    MAX_SNAPSHOTS = 1 << 12, /* choosing one to evict looks at them all */
    MAX_PAGES = INT32_MAX / PAGE_TOKENS,
};

bool budget_allocate(const struct budget *b, struct model *m, struct backend *backend,
                     struct step_tensors *step, struct error *err)
{
    for (const struct cache_part *part = m->cache; part < m->cache + m->n_cache_parts; part++) {
        const bool paged = part->kind == CACHE_PAGED;
        if (!backend_new_tensor(backend, part->tensor, paged ? backend->device->cache_type : DTYPE_F32,
                                paged ? b->n_pages * PAGE_TOKENS : b->n_slots, part->width, MEMORY_SPARSE,
                                err))
            return false;
    }
    const int sequence_words = sizeof(struct batch_sequence) / sizeof(int32_t);
    struct batch *batch = &step->batch;
    return (!m->vision || pictures_allocate(b, m->vision, backend, &step->pictures, err)) &&
           backend_new_tensor(backend, &step->ids, DTYPE_I32, b->step.n_rows, 1, MEMORY_SPARSE, err) &&
           backend_new_tensor(backend, &batch->sequences, DTYPE_I32, b->step.n_sequences, sequence_words,
                              MEMORY_SPARSE, err) &&
           backend_new_tensor(backend, &batch->pages, DTYPE_I32, 1, b->step.n_pages, MEMORY_SPARSE, err) &&
           backend_new_tensor(backend, &batch->outputs, DTYPE_I32, b->step.n_outputs, 1, MEMORY_SPARSE, err);
}

static void measure_cache(struct budget *b, const struct model *m, const struct device *device)
{
    for (const struct cache_part *part = m->cache; part < m->cache + m->n_cache_parts; part++) {
        if (part->kind == CACHE_PAGED)
            b->page_bytes += (uint64_t)PAGE_TOKENS * part->width * dtype_bytes(device->cache_type);
        else
            b->slot_bytes += part->width * sizeof(float);
    }
}

static void measure_step(struct budget *b, struct model *m, struct backend *counter,
                         struct budget_wishes wishes)
{
    const size_t row_bytes = m->vocab_size * sizeof(float);
    const int n_sequences = MIN(wishes.n_sequences, wishes.step_tokens);
    const int n_outputs = MAX(n_sequences, MIN(wishes.step_tokens, (int)(LOGITS_BYTES / row_bytes)));
    const int64_t n_pages = (int64_t)n_sequences * CEIL_DIV(wishes.context_tokens, PAGE_TOKENS);
    b->step =
        (struct step_limits){wishes.step_tokens, n_sequences, n_outputs, (int32_t)MIN(n_pages, INT32_MAX)};

    if (m->vision)
        b->pass = pictures_pass_limits(m->vision, wishes);
    struct step_tensors tensors = {0};
    struct error cannot_fail;
    budget_allocate(b, m, counter, &tensors, &cannot_fail);
    struct stream s = count_stream(counter);
    model_forward(&s, m, &tensors.batch, tensors.ids);
    scratch_release(&s, 0);
    for (int stage = 0; m->vision && stage < vision_stages(m->vision); stage++)
        vision_run(&s, m->vision, stage, &tensors.pictures);
    b->stream = s.peak;
    /* The host has a copy of the page numbers and of the logits, and three rows to sample in. */
    b->working_bytes = s.peak.scratch_bytes + s.peak.workspace_bytes + (n_outputs + 3) * row_bytes +
                       2 * n_pages * sizeof(int32_t) + 2 * b->transfer_bytes;
    if (m->vision)
        b->working_bytes += 2 * pass_input_bytes(b->pass, m->vision);
}

static uint64_t page_cost(const struct budget *b)
{
    return b->page_bytes + PAGE_RECORD_BYTES;
}

/* Its state, and its sampler's counts. */
static uint64_t sequence_cost(const struct budget *b, int vocab_size)
{
    return b->slot_bytes + vocab_size * sizeof(int32_t);
}

static bool does_not_fit(const struct budget *b, uint64_t least_bytes, struct budget_wishes wishes,
                         struct error *err)
{
    const uint64_t rest = wishes.reserved_bytes + b->working_bytes + least_bytes;
    return error_set(err, ERR_NO_ROOM,
                     "the model needs %s of memory (%s of weights and %s to run them), but has only %s",
                     format_bytes(b->weight_bytes + rest).text, format_bytes(b->weight_bytes).text,
                     format_bytes(rest).text, format_bytes(wishes.memory_bytes).text);
}

static uint64_t count_snapshots(const struct budget *b, uint64_t spare_bytes, struct budget_wishes wishes)
{
    if (!b->slot_bytes)
        return 0;
    if (wishes.snapshot_bytes)
        return MIN(MIN(wishes.snapshot_bytes, spare_bytes / 4 * 3) / b->slot_bytes, MAX_SNAPSHOTS);
    const uint64_t each = wishes.keeps_prefixes ? SNAPSHOTS_PER_SEQUENCE : SNAPSHOTS_OF_ONE_CHAT;
    return MIN(MIN(each * b->step.n_sequences, spare_bytes / 4 / b->slot_bytes), MAX_SNAPSHOTS);
}

static uint64_t least_cache_bytes(const struct budget *b, int vocab_size)
{
    return sequence_cost(b, vocab_size) + LEAST_PAGES * page_cost(b);
}

void budget_divide(struct budget *b, int vocab_size, uint64_t cache_bytes, struct budget_wishes wishes)
{
    uint64_t spare_bytes = cache_bytes - least_cache_bytes(b, vocab_size);
    const uint64_t n_further =
        MIN((uint64_t)b->step.n_sequences - 1, spare_bytes / 4 / sequence_cost(b, vocab_size));
    spare_bytes -= n_further * sequence_cost(b, vocab_size);
    const uint64_t n_snapshots = count_snapshots(b, spare_bytes, wishes);
    spare_bytes -= n_snapshots * b->slot_bytes;

    const uint64_t running_pages =
        (1 + n_further) * (CEIL_DIV((uint64_t)wishes.context_tokens, PAGE_TOKENS) + 1);
    const uint64_t wanted_pages = wishes.cache_tokens
                                      ? CEIL_DIV((uint64_t)wishes.cache_tokens, PAGE_TOKENS) + 1
                                      : running_pages * (wishes.keeps_prefixes ? 2 : 1);
    b->n_pages = (int)MIN(MIN(wanted_pages, LEAST_PAGES + spare_bytes / page_cost(b)), MAX_PAGES);
    b->step.n_sequences = MIN(1 + (int)n_further, b->n_pages / LEAST_PAGES);
    b->n_slots = b->step.n_sequences + (int)n_snapshots;
    b->context_tokens = MIN(wishes.context_tokens, (b->n_pages - 1) * PAGE_TOKENS);
}

bool budget_plan(struct budget *out, struct model *m, const struct device *device,
                 struct budget_wishes wishes, struct error *err)
{
    *out = (struct budget){0};
    struct backend *counter = count_backend_new(device);
    weights_load(&m->weights, counter, err);
    out->weight_bytes = count_weight_bytes(counter);
    measure_cache(out, m, device);
    if (wishes.uses_disk)
        out->transfer_bytes = out->slot_bytes + MAX(out->page_bytes, TRANSFER_PAGES_BYTES);

    /* A step gets at most half of what the weights leave, if a shorter one will do. */
    uint64_t spare_bytes = wishes.memory_bytes - MIN(wishes.memory_bytes, wishes.reserved_bytes);
    spare_bytes -= MIN(spare_bytes, out->weight_bytes);
    const uint64_t least_bytes =
        least_cache_bytes(out, m->vocab_size) + (m->vision ? pictures_least_bytes(m->vision, device) : 0);
    for (;; wishes.step_tokens = MAX(MIN_STEP_TOKENS, wishes.step_tokens / 2)) {
        measure_step(out, m, counter, wishes);
        if (2 * out->working_bytes + least_bytes <= spare_bytes || wishes.step_tokens <= MIN_STEP_TOKENS)
            break;
    }
    backend_close(counter);
    if (out->working_bytes + least_bytes > spare_bytes)
        return does_not_fit(out, least_bytes, wishes, err);
    spare_bytes -= out->working_bytes;
    if (m->vision)
        pictures_divide(out, m->vision, device, (spare_bytes - least_bytes) / 4, wishes);
    budget_divide(out, m->vocab_size, spare_bytes - out->picture_bytes, wishes);
    return true;
}
