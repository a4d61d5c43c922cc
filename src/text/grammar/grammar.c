#include "text/grammar/grammar.h"

#include <string.h>

#include "base/alloc.h"

enum { MAX_PASSES = 1000 }; /* two settle a level of nesting */

void grammar_init(struct grammar *g)
{
    *g = (struct grammar){0};
    grammar_add(g, (struct rule){.kind = RULE_CHOICE});
    grammar_add(g, (struct rule){.kind = RULE_SEQUENCE});
}

void grammar_truncate(struct grammar *g, size_t n_rules)
{
    while (g->n_rules > n_rules) {
        struct rule *r = &g->rules[--g->n_rules];
        id_list_free(&r->parts);
        id_list_free(&r->extras);
        if (r->string)
            string_rule_free(r->string);
        free(r->string);
        free(r->number);
        free(r->reserved);
    }
    g->n_settled = MIN(g->n_settled, n_rules);
}

void grammar_free(struct grammar *g)
{
    grammar_truncate(g, 0);
    free(g->rules);
    for (size_t i = 0; i < g->n_automata; i++)
        automaton_free(g->automata[i]);
    free(g->automata);
}

static uint64_t rule_bytes(const struct rule *r)
{
    uint64_t total = (r->parts.capacity + r->extras.capacity) * sizeof(int32_t) +
                     r->n_reserved * sizeof *r->reserved + (r->number ? sizeof *r->number : 0);
    const struct string_rule *s = r->string;
    if (s && s->shortest)
        total += sizeof *s + (uint64_t)s->automaton->n_states * (1 + s->n_rows * sizeof *s->shortest);
    return total;
}

uint64_t grammar_bytes(const struct grammar *g)
{
    uint64_t total = g->capacity * sizeof *g->rules;
    for (size_t i = 0; i < g->n_rules; i++)
        total += rule_bytes(&g->rules[i]);
    for (size_t i = 0; i < g->n_automata; i++)
        if (g->automata[i])
            total += (uint64_t)g->automata[i]->n_states * g->automata[i]->n_classes * sizeof(int32_t);
    return total;
}

int grammar_add(struct grammar *g, struct rule rule)
{
    g->rules = xgrow(g->rules, &g->capacity, g->n_rules + 1, sizeof *g->rules);
    g->rules[g->n_rules] = rule;
    return (int)g->n_rules++;
}

static struct id_list symbols_of(const char *bytes, size_t length)
{
    struct id_list symbols = {0};
    for (size_t i = 0; i < length; i++)
        id_list_add(&symbols, (uint8_t)bytes[i]);
    return symbols;
}

int grammar_literal(struct grammar *g, const char *bytes, size_t length)
{
    return length ? grammar_add(g, (struct rule){.kind = RULE_LITERAL, .parts = symbols_of(bytes, length)})
                  : RULE_EMPTY;
}

int grammar_text(struct grammar *g, const char *text)
{
    return grammar_literal(g, text, strlen(text));
}

int grammar_control(struct grammar *g, int32_t id)
{
    return id < 0 ? RULE_NEVER : GRAMMAR_GROUP(g, RULE_LITERAL, CONTROL_SYMBOLS + id);
}

int grammar_free_text(struct grammar *g, const char *marker)
{
    return grammar_add(g, (struct rule){.kind = RULE_FREE, .parts = symbols_of(marker, strlen(marker))});
}

int grammar_number(struct grammar *g, struct number_range range)
{
    if (number_range_is_empty(&range))
        return RULE_NEVER;
    return grammar_add(
        g, (struct rule){.kind = RULE_NUMBER, .number = memcpy(xmalloc(sizeof range), &range, sizeof range)});
}

int grammar_spaced(struct grammar *g, char punctuation)
{
    const char text[] = {punctuation, ' '};
    return ONE_OF(g, grammar_literal(g, text, 1), grammar_literal(g, text, 2));
}

int grammar_group(struct grammar *g, enum rule_kind kind, const int32_t *parts, size_t n_parts)
{
    struct rule rule = {.kind = kind};
    id_list_extend(&rule.parts, parts, n_parts);
    return grammar_add(g, rule);
}

bool reserved_holds(const struct taken *reserved, uint64_t hash)
{
    const struct rule *record = ((const struct reserved *)reserved)->record;
    for (size_t i = 0; i < record->n_reserved; i++)
        if (record->reserved[i] == hash)
            return true;
    return false;
}

/* How many parts are viable before the first that is not. */
static size_t count_leading(const struct grammar *g, const struct rule *r)
{
    size_t n = 0;
    while (n < r->parts.count && g->rules[r->parts.ids[n]].is_viable)
        n++;
    return n;
}

static int count_viable(const struct grammar *g, const struct rule *r)
{
    int n = 0;
    for (size_t i = 0; i < r->parts.count; i++)
        n += g->rules[r->parts.ids[i]].is_viable;
    return n;
}

static int most_items(const struct grammar *g, const struct rule *list)
{
    const size_t n = count_leading(g, list);
    return n == list->parts.count ? list->max : MIN(list->max, (int)n);
}

static bool record_is_viable(const struct grammar *g, const struct rule *r)
{
    if ((int)count_leading(g, r) < r->n_required || MAX(r->min, r->n_required) > r->max)
        return false;
    const struct reserved reserved = {{reserved_holds}, r};
    int n = count_viable(g, r);
    for (size_t i = 0; i < r->extras.count && n < r->min; i += 2)
        if (g->rules[r->extras.ids[i]].is_viable && g->rules[r->extras.ids[i + 1]].is_viable)
            n += string_rule_count(g->rules[r->extras.ids[i]].string, &reserved.taken, r->min - n);
    return n >= r->min;
}

static bool is_viable(const struct grammar *g, const struct rule *r)
{
    switch (r->kind) {
    case RULE_STRING:
        return string_rule_count(r->string, NULL, 1) > 0;
    case RULE_CHOICE:
        return count_viable(g, r) > 0;
    case RULE_SEQUENCE:
        return count_leading(g, r) == r->parts.count;
    case RULE_LIST:
        return r->min <= most_items(g, r);
    case RULE_RECORD:
        return record_is_viable(g, r);
    default:
        return true;
    }
}

/* Keeps those groups of `width` rules in which all are viable. The width is 1 or 2. */
static void keep_viable(const struct grammar *g, struct id_list *rules, size_t width)
{
    size_t n = 0;
    for (size_t i = 0; i < rules->count; i += width)
        if (g->rules[rules->ids[i]].is_viable && g->rules[rules->ids[i + width - 1]].is_viable)
            for (size_t j = 0; j < width; j++)
                rules->ids[n++] = rules->ids[i + j];
    rules->count = n;
}

bool grammar_settle(struct grammar *g)
{
    const size_t n_new = g->n_rules - g->n_settled;
    struct rule *new_rules = g->rules + g->n_settled;
    bool changed = true;
    for (int pass = 0; changed && pass < MAX_PASSES; pass++) {
        changed = false;
        for (size_t i = 0; i < n_new; i++) {
            struct rule *r = &new_rules[pass % 2 ? n_new - 1 - i : i];
            if (!r->is_viable && is_viable(g, r))
                changed = r->is_viable = true;
        }
    }
    for (struct rule *r = new_rules; r < new_rules + n_new; r++) {
        if (r->kind == RULE_LIST)
            r->max = most_items(g, r);
        if (r->kind == RULE_CHOICE || r->kind == RULE_RECORD)
            keep_viable(g, &r->parts, 1);
        keep_viable(g, &r->extras, 2);
    }
    g->n_settled = g->n_rules;
    return !changed;
}
