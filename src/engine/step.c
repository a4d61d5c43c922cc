#include "engine/step.h"

#include "base/alloc.h"

struct step *step_new(struct step_limits limits)
{
    const size_t n_words = (size_t)limits.n_rows + limits.n_outputs + limits.n_pages;
    struct step *step =
        xmalloc(sizeof *step + n_words * sizeof(int32_t) +
                limits.n_sequences * (sizeof(struct batch_sequence) + sizeof(struct page_copy)));
    *step = (struct step){.limits = limits};
    return step;
}

void step_clear(struct step *step)
{
    step->count = (struct step_limits){0};
    step->n_copies = 0;
}

const int32_t *step_ids(const struct step *step)
{
    return step->words;
}

const int32_t *step_outputs(const struct step *step)
{
    return step_ids(step) + step->limits.n_rows;
}

const struct batch_sequence *step_sequences(const struct step *step)
{
    return (const struct batch_sequence *)(step_outputs(step) + step->limits.n_outputs);
}

const int32_t *step_pages(const struct step *step)
{
    return (const int32_t *)(step_sequences(step) + step->limits.n_sequences);
}

const struct page_copy *step_copies(const struct step *step)
{
    return (const struct page_copy *)(step_pages(step) + step->limits.n_pages);
}

int step_add(struct step *step, struct step_part part)
{
    const struct step_limits at = step->count;
    const int n_pages = CEIL_DIV(part.position + part.n_rows, PAGE_TOKENS);
    step->count = (struct step_limits){at.n_rows + part.n_rows, at.n_sequences + 1,
                                       at.n_outputs + part.n_outputs, at.n_pages + n_pages};
    assert(part.n_rows > 0 && part.n_outputs <= part.n_rows);
    assert(step->count.n_rows <= step->limits.n_rows && step->count.n_sequences <= step->limits.n_sequences);
    assert(step->count.n_outputs <= step->limits.n_outputs && step->count.n_pages <= step->limits.n_pages);

    memcpy((int32_t *)step_ids(step) + at.n_rows, part.ids, part.n_rows * sizeof *part.ids);
    memcpy((int32_t *)step_pages(step) + at.n_pages, part.pages, n_pages * sizeof *part.pages);
    for (int i = 0; i < part.n_outputs; i++)
        ((int32_t *)step_outputs(step))[at.n_outputs + i] = step->count.n_rows - part.n_outputs + i;
    ((struct batch_sequence *)step_sequences(step))[at.n_sequences] = (struct batch_sequence){
        at.n_rows, part.n_rows, part.position, at.n_pages, part.source_slot, part.target_slot};
    return at.n_outputs;
}

void step_add_copy(struct step *step, struct page_copy copy)
{
    assert(step->n_copies < step->limits.n_sequences);
    ((struct page_copy *)step_copies(step))[step->n_copies++] = copy;
}

void step_use_feature(struct step *step, int row, int32_t feature_row)
{
    ((int32_t *)step_ids(step))[row] = -1 - feature_row;
}
