#include "plan/budget.h"

#include "backend/count/count.h"
#include "base/alloc.h"
#include "base/units.h"

enum {
    MIN_STEP_TOKENS = 16,
    LOGITS_BYTES = 32 << 20, /* in one step, unless its sequences need more; only scoring wants so many */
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
    return backend_new_tensor(backend, &step->ids, DTYPE_I32, b->step.n_rows, 1, MEMORY_SPARSE, err) &&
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

    struct step_tensors tensors = {0};
    struct error cannot_fail;
    budget_allocate(b, m, counter, &tensors, &cannot_fail);
    struct stream s = count_stream(counter);
    model_forward(&s, m, &tensors.batch, tensors.ids);
    b->stream = s.peak;
    /* The host has a copy of the page numbers and of the logits. */
    b->working_bytes =
        s.peak.scratch_bytes + s.peak.workspace_bytes + n_outputs * row_bytes + 2 * n_pages * sizeof(int32_t);
}

static bool does_not_fit(const struct budget *b, struct budget_wishes wishes, struct error *err)
{
    const uint64_t rest = wishes.reserved_bytes + b->working_bytes + b->slot_bytes + b->page_bytes;
    return error_set(err, ERR_NO_ROOM,
                     "the model needs %s of memory (%s of weights and %s to run them), but has only %s",
                     format_bytes(b->weight_bytes + rest).text, format_bytes(b->weight_bytes).text,
                     format_bytes(rest).text, format_bytes(wishes.memory_bytes).text);
}

/* States get at most half of what is spare, beyond the first. */
static void divide_cache(struct budget *b, uint64_t spare_bytes, struct budget_wishes wishes)
{
    uint64_t n_slots = (uint64_t)b->step.n_sequences;
    if (b->slot_bytes)
        n_slots = MIN(n_slots, MAX(1, spare_bytes / 2 / b->slot_bytes));
    const uint64_t wanted_pages = MIN(n_slots * CEIL_DIV(wishes.context_tokens, PAGE_TOKENS), MAX_PAGES);
    const uint64_t page_room = (spare_bytes - n_slots * b->slot_bytes) / MAX(b->page_bytes, 1);
    b->n_pages = (int)MIN(wanted_pages, page_room);
    b->n_slots = b->step.n_sequences = (int)n_slots;
    b->context_tokens = MIN(wishes.context_tokens, b->n_pages * PAGE_TOKENS);
}

bool budget_plan(struct budget *out, struct model *m, const struct device *device,
                 struct budget_wishes wishes, struct error *err)
{
    *out = (struct budget){0};
    struct backend *counter = count_backend_new(device);
    weights_load(&m->weights, counter, err);
    out->weight_bytes = count_weight_bytes(counter);
    measure_cache(out, m, device);

    /* A step gets at most half of what the weights leave, if a shorter one will do. */
    uint64_t spare_bytes = wishes.memory_bytes - MIN(wishes.memory_bytes, wishes.reserved_bytes);
    spare_bytes -= MIN(spare_bytes, out->weight_bytes);
    const uint64_t least_bytes = out->slot_bytes + MAX(out->page_bytes, 1);
    for (;; wishes.step_tokens = MAX(MIN_STEP_TOKENS, wishes.step_tokens / 2)) {
        measure_step(out, m, counter, wishes);
        if (2 * out->working_bytes + least_bytes <= spare_bytes || wishes.step_tokens <= MIN_STEP_TOKENS)
            break;
    }
    backend_close(counter);
    if (out->working_bytes + least_bytes > spare_bytes)
        return does_not_fit(out, wishes, err);
    divide_cache(out, spare_bytes - out->working_bytes, wishes);
    return true;
}
