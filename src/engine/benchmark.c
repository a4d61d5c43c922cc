#include "engine/benchmark.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/random.h"
#include "engine/runner.h"

enum { WARM_UP_TOKENS = 32 };

struct trial {
    struct runner *runner;
    struct step *step;
    int vocab_size, sequence_pages;
    int32_t *ids, *pages;
    float *logits;
    struct random random;
};

static bool flush(struct trial *t, struct error *err)
{
    const bool ok = runner_run(t->runner, t->step, t->logits, err);
    step_clear(t->step);
    return ok;
}

/* Adds `count` tokens to each of the first sequences, in as few steps as they fit in. */
static bool extend(struct trial *t, int n_sequences, int position, int count, struct error *err)
{
    for (int sequence = 0; sequence < n_sequences; sequence++) {
        for (int done = 0; done < count;) {
            const int n_rows = MIN(count - done, t->step->limits.n_rows - t->step->count.n_rows);
            for (int i = 0; i < n_rows; i++)
                t->ids[i] = random_below(&t->random, t->vocab_size);
            step_add(t->step, (struct step_part){t->ids, n_rows, position + done, done + n_rows == count,
                                                 t->pages + (size_t)sequence * t->sequence_pages,
                                                 position + done ? sequence : NO_SLOT, sequence});
            done += n_rows;
            if (t->step->count.n_rows == t->step->limits.n_rows && !flush(t, err))
                return false;
        }
    }
    return t->step->count.n_rows == 0 || flush(t, err);
}

static bool fill_cache(struct trial *t, const struct benchmark *b, const struct budget *budget,
                       enum dtype type, struct error *err)
{
    const size_t n_values = budget->page_bytes / dtype_bytes(type);
    void *bytes = xcalloc(MAX(budget->page_bytes, budget->slot_bytes), 1);
    bool ok = true;
    for (int sequence = 0; ok && sequence < b->batch; sequence++)
        ok = runner_import(t->runner, (struct cache_span){CACHE_STATE, sequence, 1}, bytes, err);
    for (int i = 0; ok && i < b->batch * t->sequence_pages; i++) {
        if (i % t->sequence_pages * PAGE_TOKENS >= b->depth)
            continue;
        for (size_t at = 0; at < n_values; at++) {
            if (type == DTYPE_F32)
                ((float *)bytes)[at] = random_signed(&t->random);
            else
                ((uint16_t *)bytes)[at] = f32_to_f16(random_signed(&t->random));
        }
        ok = runner_import(t->runner, (struct cache_span){CACHE_PAGED, t->pages[i], PAGE_TOKENS}, bytes, err);
    }
    free(bytes);
    return ok;
}

static bool measure(struct trial *t, struct benchmark *b, struct error *err)
{
    double started = clock_seconds();
    if (!extend(t, b->batch, b->depth, b->prompt, err))
        return false;
    b->prefill_tokens_per_s = (double)b->batch * b->prompt / (clock_seconds() - started);
    started = clock_seconds();
    for (int i = 0; i < b->generate; i++)
        if (!extend(t, b->batch, b->depth + b->prompt + i, 1, err))
            return false;
    b->decode_tokens_per_s = (double)b->batch * b->generate / (clock_seconds() - started);
    return true;
}

bool benchmark_run(struct benchmark *b, struct model *m, const struct device *device,
                   const struct budget *budget, struct error *err)
{
    const int n_tokens = b->depth + b->prompt + b->generate;
    struct trial t = {.vocab_size = m->vocab_size, .sequence_pages = CEIL_DIV(n_tokens, PAGE_TOKENS)};
    if (b->batch > budget->step.n_sequences || (int64_t)b->batch * t.sequence_pages > budget->n_pages)
        return error_set(err, ERR_NO_ROOM,
                         "%d sequences of %d tokens do not fit: there is room for %d sequences in a step, "
                         "and %d tokens in all; "
                         "lower --batch or --depth, or raise --memory or --chunk",
                         b->batch, n_tokens, budget->step.n_sequences, budget->n_pages * PAGE_TOKENS);
    if (!(t.runner = runner_open(m, device, budget, err)))
        return false;
    t.step = step_new(budget->step);
    t.ids = xcalloc((size_t)budget->step.n_rows, sizeof *t.ids);
    t.logits = xcalloc((size_t)b->batch * m->vocab_size, sizeof *t.logits);
    t.pages = xcalloc((size_t)b->batch * t.sequence_pages, sizeof *t.pages);
    for (int i = 0; i < b->batch * t.sequence_pages; i++)
        t.pages[i] = i;

    const bool ok = extend(&t, 1, 0, MIN(WARM_UP_TOKENS, n_tokens), err) &&
                    fill_cache(&t, b, budget, device->cache_type, err) && measure(&t, b, err);
    free(t.pages);
    free(t.logits);
    free(t.ids);
    free(t.step);
    runner_close(t.runner);
    return ok;
}
