#include "text/grammar/cells.h"

#include "base/alloc.h"
#include "base/random.h"

enum { MIN_GARBAGE = 1024 };

int32_t cell_add(struct matcher *m, struct item item, int32_t next)
{
    if (m->n_cells == m->cells_capacity)
        m->cells = xgrow(m->cells, &m->cells_capacity, m->n_cells + 1, sizeof *m->cells);
    m->cells[m->n_cells] = (struct cell){.item = item, .next = next};
    return (int32_t)m->n_cells++;
}

void item_add(struct matcher *m, struct item item)
{
    if (m->n_items == m->items_capacity)
        m->items = xgrow(m->items, &m->items_capacity, m->n_items + 1, sizeof *m->items);
    m->items[m->n_items++] = item;
}

/* Copies the cell that `*link` names out of `old`, unless `moved` says where it went. */
static void move(struct matcher *m, const struct cell *old, int32_t *moved, int32_t *link)
{
    if (*link > ROOT_CALL && !moved[*link]) {
        moved[*link] = (int32_t)m->n_cells;
        m->cells[m->n_cells++] = old[*link];
    }
    *link = *link > ROOT_CALL ? moved[*link] : *link;
}

void cells_collect(struct matcher *m)
{
    if (m->n_cells < 2 * m->n_cells_kept + MIN_GARBAGE)
        return;
    struct cell *old = m->cells;
    int32_t *moved = xcalloc(m->n_cells, sizeof *moved);
    m->cells_capacity = m->n_cells;
    m->cells = xcalloc(m->cells_capacity, sizeof *m->cells);
    m->n_cells = ROOT_CALL + 1;
    for (size_t i = m->now.first; i < m->now.end; i++) {
        move(m, old, moved, &m->items[i].call);
        move(m, old, moved, &m->items[i].taken);
    }
    for (size_t i = ROOT_CALL + 1; i < m->n_cells; i++) {
        move(m, old, moved, &m->cells[i].item.call);
        move(m, old, moved, &m->cells[i].item.taken);
        move(m, old, moved, &m->cells[i].next);
    }
    m->now.n_cells = m->n_cells_kept = m->n_cells;
    free(moved);
    free(old);
}

static uint64_t mix(uint64_t digest, uint64_t word)
{
    return random_bits(&(struct random){digest ^ word}) + digest;
}

static uint64_t digest_item(struct matcher *m, const struct item *item);

/* The order of a list means nothing, so its digest is a sum. */
static uint64_t digest_cell(struct matcher *m, int32_t first)
{
    if (first <= ROOT_CALL)
        return (uint64_t)first;
    uint64_t sum = 0;
    int32_t at = first;
    for (; at != NO_CELL && !m->cells[at].digest; at = m->cells[at].next)
        sum += digest_item(m, &m->cells[at].item);
    return m->cells[first].digest = sum + m->cells[at].digest;
}

static uint64_t digest_item(struct matcher *m, const struct item *item)
{
    uint64_t digest = mix(0, (uint64_t)item->rule << 32 | (uint32_t)item->count);
    for (size_t i = 0; i < COUNT_OF(item->words); i++)
        digest = mix(digest, item->words[i]);
    return mix(mix(digest, digest_cell(m, item->call)), digest_cell(m, item->taken));
}

uint64_t matcher_digest(struct matcher *m, int horizon)
{
    uint64_t digest = m->now.is_complete;
    for (size_t i = m->now.first; i < m->now.end; i++) {
        struct item item = m->items[i];
        const struct string_rule *r = m->grammar->rules[item.rule].string;
        /* Far from both limits of a length, one count is as good as another. */
        const int count = item.string.count;
        if (r && count >= r->min && r->max - count > horizon + r->automaton->n_states)
            item.string.count = -1;
        digest = mix(digest, digest_item(m, &item));
    }
    return digest;
}
