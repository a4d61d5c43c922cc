#include "text/grammar/matcher.h"

#include <string.h>

#include "base/alloc.h"
#include "text/grammar/cells.h"

struct entry {
    uint64_t step;
    int32_t call;
};

enum stage { AFTER_MEMBER, AFTER_SEPARATOR, AFTER_OPENING, AFTER_KEY };

static void go_on(struct matcher *m, struct item item);

static const struct rule *rule_of(const struct matcher *m, const struct item *item)
{
    return &m->grammar->rules[item->rule];
}

/* The strings that an extra of a record must differ from. */
struct used_keys {
    struct reserved reserved;
    const struct matcher *m;
    int32_t list;
};

static bool is_used(const struct taken *taken, uint64_t hash)
{
    const struct used_keys *keys = (const struct used_keys *)taken;
    for (int32_t at = keys->list; at; at = keys->m->cells[at].next)
        if (keys->m->cells[at].item.string.hash == hash)
            return true;
    return reserved_holds(taken, hash);
}

static struct used_keys used_keys(const struct matcher *m, const struct item *record)
{
    return (struct used_keys){{{is_used}, rule_of(m, record)}, m, record->taken};
}

/* The record that waits for a distinct string. Such a call is never shared. */
static const struct item *record_of(const struct matcher *m, const struct item *key)
{
    return &m->cells[m->cells[key->call].next].item;
}

/* Ends an item's rule: those who wait on its call go on, once for each position. */
static void finish(struct matcher *m, int32_t call)
{
    if (m->cells[call].returned == m->step)
        return;
    m->cells[call].returned = m->step;
    m->is_complete |= call == ROOT_CALL;
    for (int32_t waiter = m->cells[call].next; waiter; waiter = m->cells[waiter].next)
        go_on(m, m->cells[waiter].item);
}

static void finish_string(struct matcher *m, const struct item *item)
{
    if (!rule_of(m, item)->string->is_distinct) {
        finish(m, item->call);
        return;
    }
    struct item record = *record_of(m, item);
    record.taken = cell_add(m, (struct item){.string.hash = item->string.hash}, record.taken);
    go_on(m, record);
}

/* Starts `rule`; `waiter` goes on after it. */
static void call(struct matcher *m, int rule, struct item waiter)
{
    const struct rule *r = &m->grammar->rules[rule];
    struct entry *entry = &m->entries[rule];
    if (!r->is_viable)
        return;
    if (entry->step != m->step || (r->string && r->string->is_distinct)) {
        *entry = (struct entry){m->step, cell_add(m, (struct item){0}, cell_add(m, waiter, NO_CELL))};
        go_on(m, (struct item){.rule = rule, .call = entry->call});
        return;
    }
    const int32_t shared = entry->call, first = cell_add(m, waiter, m->cells[shared].next);
    m->cells[shared].next = first;
    if (m->cells[shared].returned == m->step) /* it matched the empty text before this waiter came */
        go_on(m, waiter);
}

/* A list's stage is in the lowest bit of its count. */
static void go_on_in_list(struct matcher *m, const struct rule *r, struct item item)
{
    const int n_items = item.count / 2, last = (int)r->parts.count - 1;
    const bool after_separator = item.count % 2;
    if (!after_separator && n_items >= r->min)
        finish(m, item.call);
    if (n_items == r->max)
        return;
    if (!after_separator && n_items > 0) {
        item.count++;
        call(m, r->separator, item);
        return;
    }
    const bool count_matters = r->max != UNLIMITED || n_items < MAX(MAX(r->min, last), 1);
    item.count = 2 * (n_items + count_matters);
    call(m, r->parts.ids[MIN(n_items, last)], item);
}

/* Marks member `i` as written. False if it may not come next, or if the record could not end after it. */
static bool use_member(const struct rule *r, struct item *item, int i)
{
    const int first_open = N_UNORDERED_MEMBERS + item->record.next_ordered;
    if (i < N_UNORDERED_MEMBERS) {
        if (item->record.seen >> i & 1)
            return false;
        item->record.seen |= (uint64_t)1 << i;
    } else {
        const int n_left =
            N_UNORDERED_MEMBERS - __builtin_popcountll(item->record.seen) + (int)r->parts.count - i;
        if (i < first_open ||
            (i > first_open && (first_open < r->n_required || item->count + n_left < r->min)))
            return false;
        item->record.next_ordered = i + 1 - N_UNORDERED_MEMBERS;
    }
    item->record.n_required += i < r->n_required;
    item->record.stage = AFTER_MEMBER;
    return ++item->count + r->n_required - item->record.n_required <= r->max;
}

/* Whether a member may come next. If `start`, starts all that may. */
static bool offer_members(struct matcher *m, const struct rule *r, struct item item, bool start)
{
    bool any = false;
    /* Of the ordered members, those before the first open one are past, and a required one bars the rest. */
    const int first_open = N_UNORDERED_MEMBERS + item.record.next_ordered;
    const int end = first_open < r->n_required ? first_open + 1 : (int)r->parts.count;
    for (int i = 0; i < end && (start || !any); i = i + 1 == N_UNORDERED_MEMBERS ? first_open : i + 1) {
        struct item next = item;
        if (use_member(r, &next, i)) {
            any = true;
            if (start)
                call(m, r->parts.ids[i], next);
        }
    }
    if (item.record.n_required < r->n_required || item.count == r->max)
        return any;
    const struct used_keys used = used_keys(m, &item);
    for (size_t i = 0; i < r->extras.count; i += 2)
        if (string_rule_count(m->grammar->rules[r->extras.ids[i]].string, &used.reserved.taken, 1)) {
            any = true;
            item.record.stage = AFTER_OPENING;
            item.record.extra = (int32_t)i;
            if (start)
                call(m, r->extra_opening, item);
        }
    return any;
}

static void go_on_in_record(struct matcher *m, const struct rule *r, struct item item)
{
    const enum stage stage = (enum stage)item.record.stage;
    if (stage == AFTER_OPENING) {
        item.record.stage = AFTER_KEY;
        call(m, r->extras.ids[item.record.extra], item);
    } else if (stage == AFTER_KEY) {
        item.record.stage = AFTER_MEMBER;
        item.count++;
        call(m, r->extras.ids[item.record.extra + 1], item);
    } else if (stage == AFTER_SEPARATOR) {
        offer_members(m, r, item, true);
    } else {
        if (item.record.n_required == r->n_required && item.count >= r->min)
            finish(m, item.call);
        if (offer_members(m, r, item, item.count == 0) && item.count > 0) {
            item.record.stage = AFTER_SEPARATOR;
            call(m, r->separator, item);
        }
    }
}

static void go_on_in_string(struct matcher *m, const struct string_rule *r, struct item item)
{
    m->symbols = UINT64_MAX;
    item_add(m, item);
    if (r->style != STRING_RAW)
        return;
    const struct used_keys used = r->is_distinct ? used_keys(m, record_of(m, &item)) : (struct used_keys){0};
    if (string_may_end(r, &item.string, r->is_distinct ? &used.reserved.taken : NULL))
        finish_string(m, &item);
}

/* Follows an item as far as it goes without a symbol. */
static void go_on(struct matcher *m, struct item item)
{
    const struct rule *r = rule_of(m, &item);
    switch (r->kind) {
    case RULE_LITERAL:
    case RULE_SEQUENCE:
        if (item.count == (int32_t)r->parts.count) {
            finish(m, item.call);
        } else if (r->kind == RULE_LITERAL) {
            m->symbols |= (uint64_t)1 << r->parts.ids[item.count] % 64;
            item_add(m, item);
        } else {
            const int part = r->parts.ids[item.count++];
            call(m, part, item);
        }
        break;
    case RULE_CHOICE:
        if (item.count++ > 0)
            finish(m, item.call);
        else
            for (size_t i = 0; i < r->parts.count; i++)
                call(m, r->parts.ids[i], item);
        break;
    case RULE_FREE:
    case RULE_NUMBER:
        m->symbols = UINT64_MAX;
        item_add(m, item);
        if (r->kind == RULE_FREE || number_may_end(r->number, &item.number))
            finish(m, item.call);
        break;
    case RULE_STRING:
        go_on_in_string(m, r->string, item);
        break;
    case RULE_LIST:
        go_on_in_list(m, r, item);
        break;
    case RULE_RECORD:
        go_on_in_record(m, r, item);
        break;
    }
}

/* The count is how much of the marker has just been spelled. No marker repeats its first byte. */
static bool take_free(const struct rule *r, struct item *item, int symbol)
{
    if (symbol >= CONTROL_SYMBOLS || r->parts.count == 0)
        return symbol < CONTROL_SYMBOLS;
    if (symbol == r->parts.ids[item->count])
        return ++item->count < (int32_t)r->parts.count;
    item->count = symbol == r->parts.ids[0];
    return true;
}

static bool take_in_string(struct matcher *m, const struct string_rule *r, struct item *item, int symbol)
{
    const struct used_keys used = r->is_distinct ? used_keys(m, record_of(m, item)) : (struct used_keys){0};
    const enum string_step step =
        string_take(r, &item->string, r->is_distinct ? &used.reserved.taken : NULL, symbol);
    if (step == STRING_ENDED)
        finish_string(m, item);
    return step == STRING_GOES_ON;
}

static bool take(struct matcher *m, struct item *item, int symbol)
{
    const struct rule *r = rule_of(m, item);
    if (r->kind == RULE_LITERAL)
        return r->parts.ids[item->count++] == symbol;
    if (r->kind == RULE_FREE)
        return take_free(r, item, symbol);
    if (r->kind == RULE_NUMBER)
        return number_take(r->number, &item->number, symbol);
    return take_in_string(m, r->string, item, symbol);
}

bool matcher_try(struct matcher *m, const struct position *from, int symbol, struct position *to)
{
    m->n_items = from->end;
    m->n_cells = from->n_cells;
    m->is_complete = false;
    m->symbols = 0;
    m->step++;
    for (size_t i = from->first; i < from->end && from->symbols >> symbol % 64 & 1; i++) {
        struct item item = m->items[i];
        if (take(m, &item, symbol))
            go_on(m, item);
    }
    *to = (struct position){from->end, m->n_items, m->n_cells, m->symbols, m->is_complete};
    return to->first < to->end || to->is_complete;
}

void matcher_accept(struct matcher *m, int symbol)
{
    struct position next;
    matcher_try(m, &m->now, symbol, &next);
    m->now = (struct position){0, next.end - next.first, next.n_cells, next.symbols, next.is_complete};
    if (m->now.end > 0)
        memmove(m->items, m->items + next.first, m->now.end * sizeof *m->items);
    cells_collect(m);
}

void matcher_init(struct matcher *m, const struct grammar *g, int root)
{
    *m = (struct matcher){.grammar = g, .entries = xcalloc(g->n_rules, sizeof *m->entries), .step = 1};
    while (m->n_cells <= ROOT_CALL)
        cell_add(m, (struct item){0}, NO_CELL);
    go_on(m, (struct item){.rule = root, .call = ROOT_CALL});
    m->now = (struct position){0, m->n_items, m->n_cells, m->symbols, m->is_complete};
}

void matcher_free(struct matcher *m)
{
    free(m->items);
    free(m->cells);
    free(m->entries);
}

struct position matcher_split_plain(struct matcher *m, int *room)
{
    *room = 0;
    m->n_items = m->now.end;
    for (size_t i = m->now.first; i < m->now.end; i++) {
        const struct item item = m->items[i];
        const struct rule *r = rule_of(m, &item);
        const int its_room = r->kind == RULE_FREE ? UNLIMITED
                             : r->string          ? string_plain_room(r->string, &item.string)
                                                  : -1;
        *room = MAX(*room, its_room);
        if (its_room < 0 || (r->string && r->string->is_distinct))
            item_add(m, item);
    }
    return (struct position){m->now.end, m->n_items, m->now.n_cells, m->now.symbols, false};
}

int matcher_ways_out(const struct matcher *m, uint8_t bytes[2])
{
    for (size_t i = m->now.first; i < m->now.end; i++) {
        const struct rule *r = rule_of(m, &m->items[i]);
        if (r->kind == RULE_FREE || r->string) {
            const int byte = r->string ? string_way_out(r->string, &m->items[i].string) : -1;
            bytes[0] = (uint8_t)byte;
            return byte >= 0;
        }
    }
    bytes[0] = ']';
    bytes[1] = '}';
    return 2;
}
