#include <string.h>

#include "base/alloc.h"
#include "text/grammar/compiler.h"

enum { MAX_LISTED_INTEGERS = 1000 };

/* Older drafts spell prefixItems as an array in `items`, and the rest as additionalItems. */
static const json_t *prefix_of(const json_t *part)
{
    const json_t *items = json_member(part, "items");
    return json_is_array(items) ? items : json_member(part, "prefixItems");
}

static struct schemas schemas_of_item(const struct schemas *parts, size_t index)
{
    struct schemas set = {0};
    FOR_SCHEMAS (part, parts) {
        const json_t *own = json_array_get(prefix_of(part), index), *items = json_member(part, "items");
        schemas_add(&set, own ? own : json_is_array(items) ? json_member(part, "additionalItems") : items);
    }
    return set;
}

/* An array of unique items is a record: its constants are the members, and any other items its extras. */
struct unique {
    struct schema_compiler *c;
    json_t *constants;
    const struct variant *open; /* the one variant that is too large to list */
};

static void add_unique_constant(struct unique *u, json_t *value)
{
    bool is_new = compiler_spend(u->c, 1 + json_array_size(u->constants) / 4);
    for (size_t i = 0; is_new && i < json_array_size(u->constants); i++)
        is_new = !values_equal(value, json_array_get(u->constants, i));
    if (is_new)
        json_array_append(u->constants, value);
    json_decref(value);
}

/* The integers of a range without an upper end, as a pattern: each has one spelling, so they differ as texts
 * do. */
static const char *pattern_of_integers(struct schema_compiler *c, const struct variant *v)
{
    const struct number_range range = range_of(c, &v->of->parts, true);
    const int64_t far = 999999999999999;
    int64_t first, last, step;
    if (!number_range_ends(&range, &first, &last, &step) || step != 1 || last < far)
        return NULL;
    if (first <= -far)
        return "^(0|-?[1-9]\\d{0,14})$";
    return first == 0 ? "^(0|[1-9]\\d{0,14})$" : first == 1 ? "^[1-9]\\d{0,14}$" : NULL;
}

static bool add_unique_variant(struct unique *u, const struct variant *v)
{
    if (v->type == VALUE_ARRAY || v->type == VALUE_OBJECT || (!v->constant && v->type_bits & TYPE_FRACTION))
        return false;
    if (v->constant) {
        add_unique_constant(u, json_deep_copy(v->constant));
        return true;
    }
    if (v->type == VALUE_NUMBER && !pattern_of_integers(u->c, v)) {
        const struct number_range range = range_of(u->c, &v->of->parts, true);
        int64_t first, last, step;
        if (!number_range_ends(&range, &first, &last, &step) || (last - first) / step > MAX_LISTED_INTEGERS)
            return false;
        for (int64_t n = first; n <= last; n += step)
            add_unique_constant(u, json_integer(n));
        return true;
    }
    const bool is_first = !u->open;
    u->open = v;
    return is_first;
}

static void fill_record(const struct unique *u, struct rule *record)
{
    struct schema_compiler *c = u->c;
    const bool has_integers = u->open && u->open->type == VALUE_NUMBER;
    record->kind = RULE_RECORD;
    record->reserved = xcalloc(json_array_size(u->constants), sizeof *record->reserved);
    for (size_t i = 0; i < json_array_size(u->constants); i++) {
        const json_t *value = json_array_get(u->constants, i);
        if (!has_integers || value_type_bit(value) != 1U << VALUE_NUMBER)
            id_list_add(&record->parts, rule_for_constant(c, value));
        if (json_is_string(value))
            record->reserved[record->n_reserved++] =
                string_hash(json_string_value(value), json_string_length(value));
    }
    if (!u->open)
        return;
    const char *integers = has_integers ? pattern_of_integers(c, u->open) : "";
    const struct pattern_use use = {integers, strlen(integers), false, NULL};
    record->extra_opening = has_integers ? RULE_EMPTY : c->quote;
    id_list_add(&record->extras, has_integers
                                     ? rule_for_string(c, &(struct schemas){0}, STRING_RAW, true, &use, 1)
                                     : rule_for_string(c, &u->open->of->parts, STRING_JSON, true, NULL, 0));
    id_list_add(&record->extras, RULE_EMPTY);
}

static bool make_unique(struct schema_compiler *c, const struct schemas *parts, struct rule *items)
{
    struct schemas set = schemas_of_item(parts, 0);
    struct variants variants = variants_of(c, &set);
    struct unique u = {.c = c, .constants = json_array()};
    bool can = items->min <= MAX_DISTINCT_DEMANDED;
    for (size_t i = 0; can && i < variants.count; i++)
        can = add_unique_variant(&u, &variants.all[i]);
    if (can)
        fill_record(&u, items);
    json_decref(u.constants);
    variants_free(&variants);
    schemas_free(&set);
    return can;
}

int rule_for_array(struct schema_compiler *c, const struct schemas *parts)
{
    struct rule items = {.kind = RULE_LIST,
                         .min = schemas_least(parts, "minItems"),
                         .max = schemas_most(parts, "maxItems"),
                         .separator = c->comma};
    const json_t *wants_unique = NULL;
    size_t n_prefix = 0;
    FOR_SCHEMAS (part, parts) {
        n_prefix = MAX(n_prefix, json_array_size(prefix_of(part)));
        if (json_is_true(json_member(part, "uniqueItems")) && items.max > 1)
            wants_unique = part;
    }
    if (wants_unique && (n_prefix > 0 || !make_unique(c, parts, &items)))
        compiler_cannot(c, wants_unique, "uniqueItems",
                        "can be enforced only for items that are strings, integers or simple constants");
    for (size_t i = 0; items.kind == RULE_LIST && i <= n_prefix && compiler_spend(c, 8 + parts->count); i++)
        id_list_add(&items.parts, rule_for_set(c, schemas_of_item(parts, i), FORM_JSON));
    return IN_TURN(c->g, grammar_text(c->g, "["), grammar_add(c->g, items), grammar_text(c->g, "]"));
}
