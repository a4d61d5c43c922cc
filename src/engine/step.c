#include "engine/step.h"

#include "base/alloc.h"

static size_t step_bytes(struct step_limits limits)
{
    const size_t n_words = (size_t)limits.n_rows + limits.n_outputs + limits.n_pages;
    return sizeof(struct step) + n_words * sizeof(int32_t) +
           limits.n_sequences * (sizeof(struct batch_sequence) + sizeof(struct page_copy));
}

struct step *step_new(struct step_limits limits)
{
    struct step *step = xcalloc(1, step_bytes(limits));
    *step = (struct step){.limits = limits};
    return step;
}

void step_clear(struct step *step)
{
    step->count = (struct step_limits){0};
    step->n_copies = step->most_rows = 0;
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
    const int first_page = part.continues ? step_sequences(step)[at.n_sequences - 1].first_page : at.n_pages;
    step->count = (struct step_limits){at.n_rows + part.n_rows, at.n_sequences + 1,
                                       at.n_outputs + part.n_outputs, first_page + n_pages};
    step->most_rows = step->count.n_rows;
    assert(part.n_rows > 0 && part.n_outputs <= part.n_rows);
    assert(step->count.n_rows <= step->limits.n_rows && step->count.n_sequences <= step->limits.n_sequences);
    assert(step->count.n_outputs <= step->limits.n_outputs && step->count.n_pages <= step->limits.n_pages);

    memcpy((int32_t *)step_ids(step) + at.n_rows, part.ids, part.n_rows * sizeof *part.ids);
    memcpy((int32_t *)step_pages(step) + first_page, part.pages, n_pages * sizeof *part.pages);
    for (int i = 0; i < part.n_outputs; i++)
        ((int32_t *)step_outputs(step))[at.n_outputs + i] = step->count.n_rows - part.n_outputs + i;
    ((struct batch_sequence *)step_sequences(step))[at.n_sequences] = (struct batch_sequence){
        at.n_rows, part.n_rows, part.position, first_page, part.source_slot, part.target_slot};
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

size_t step_extract(struct step *to, const struct step *from, struct rank_group context)
{
    *to = (struct step){.limits = from->count, .most_rows = from->most_rows};
    memcpy((int32_t *)step_ids(to), step_ids(from), from->count.n_rows * sizeof(int32_t));
    memcpy((int32_t *)step_outputs(to), step_outputs(from), from->count.n_outputs * sizeof(int32_t));
    int32_t *pages = (int32_t *)step_pages(to);
    to->limits.n_pages = 0;
    for (int i = 0; i < from->count.n_sequences; i++) {
        struct batch_sequence q = step_sequences(from)[i];
        const int32_t *all = step_pages(from) + q.first_page;
        if (i > 0 && q.first_page == step_sequences(from)[i - 1].first_page)
            to->limits.n_pages = step_sequences(to)[i - 1].first_page;
        q.first_page = to->limits.n_pages;
        for (int page = context.index; page * PAGE_TOKENS < q.position + q.n_rows; page += context.size)
            pages[to->limits.n_pages++] = page_on_rank(all[page], context.size);
        ((struct batch_sequence *)step_sequences(to))[i] = q;
    }
    to->count = to->limits;
    for (const struct page_copy *c = step_copies(from); c < step_copies(from) + from->n_copies; c++)
        if (page_lane(c->to, context.size) == context.index)
            step_add_copy(to, (struct page_copy){page_on_rank(c->from, context.size),
                                                 page_on_rank(c->to, context.size), c->n_rows});
    return (size_t)((const char *)(step_copies(to) + to->n_copies) - (const char *)to);
}
