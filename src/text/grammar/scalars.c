/* Strings, numbers and constants. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "text/grammar/compiler.h"
#include "text/grammar/pattern.h"
#include "text/json_writer.h"

enum { MAX_PATTERN_WORK = 3000000 };

struct pattern_uses {
    struct pattern_use *all;
    size_t count, capacity;
};

static void add_use(struct pattern_uses *uses, struct pattern_use use)
{
    uses->all = xgrow(uses->all, &uses->capacity, uses->count + 1, sizeof *uses->all);
    uses->all[uses->count++] = use;
}

static struct automaton *build_automaton(struct schema_compiler *c, const struct pattern_use *uses,
                                         size_t n_uses)
{
    struct terms terms;
    terms_init(&terms, n_uses ? MAX(MIN(c->work_left, MAX_PATTERN_WORK), 0) : MAX_PATTERN_WORK);
    const int64_t work = terms.work_left;
    int all = ANYTHING;
    for (size_t i = 0; i < n_uses; i++) {
        struct error err;
        int term;
        if (pattern_read(&terms, uses[i].text, uses[i].length, uses[i].negated, &term, &err))
            all = term_join(&terms, TERM_AND, all, term);
        else
            compiler_cannot(c, uses[i].where, "", err.message);
    }
    struct automaton *a = automaton_new(&terms, all);
    compiler_spend(c, (size_t)(work - terms.work_left) / 2 + 200);
    terms_free(&terms);
    if (a)
        return a;
    compiler_cannot(c, n_uses ? uses[0].where : NULL, "", "is too intricate to enforce");
    return build_automaton(c, NULL, 0);
}

/* For the texts that fit all the patterns. */
static const struct automaton *automaton_for(struct schema_compiler *c, const struct pattern_use *uses,
                                             size_t n_uses)
{
    struct grammar *g = c->g;
    struct buffer key = {0};
    buffer_add_char(&key, c->best_effort ? '?' : '!');
    n_uses = c->ok ? n_uses : 0;
    for (size_t i = 0; i < n_uses; i++) {
        buffer_add_char(&key, uses[i].negated ? '-' : '+');
        json_add_string(&key, uses[i].text, uses[i].length);
    }
    compiler_spend(c, key.length / 16);
    const json_t *known = json_object_get(c->automata, key.data);
    const size_t number = known ? (size_t)json_integer_value(known) : g->n_automata;
    if (!known) {
        g->automata = xgrow(g->automata, &g->automata_capacity, number + 1, sizeof(struct automaton *));
        g->automata[g->n_automata++] = build_automaton(c, uses, n_uses);
        if (c->ok || n_uses == 0)
            json_object_set_new_nocheck(c->automata, key.data, json_integer((json_int_t)number));
    }
    buffer_free(&key);
    return g->automata[number];
}

bool pattern_takes(struct schema_compiler *c, struct pattern_use use, const char *text)
{
    return automaton_accepts(automaton_for(c, &use, 1), text, strlen(text));
}

static const struct automaton *automaton_of(struct schema_compiler *c, const struct schemas *parts,
                                            const struct pattern_use *further, size_t n_further)
{
    struct pattern_uses uses = {0};
    FOR_SCHEMAS (part, parts) {
        const json_t *pattern = json_member(part, "pattern"), *format = json_member(part, "format");
        const char *of_format = format ? pattern_of_format(json_string_value(format)) : NULL;
        if (pattern)
            add_use(&uses, (struct pattern_use){json_string_value(pattern), json_string_length(pattern),
                                                false, pattern});
        if (of_format)
            add_use(&uses, (struct pattern_use){of_format, strlen(of_format), false, format});
    }
    for (size_t i = 0; i < n_further; i++)
        add_use(&uses, further[i]);
    const struct automaton *a = automaton_for(c, uses.all, uses.count);
    free(uses.all);
    return a;
}

int rule_for_string(struct schema_compiler *c, const struct schemas *parts, enum string_style style,
                    bool is_distinct, const struct pattern_use *further, size_t n_further)
{
    struct string_rule *r = xmalloc(sizeof *r);
    *r = (struct string_rule){.style = style,
                              .automaton = automaton_of(c, parts, further, n_further),
                              .is_distinct = is_distinct,
                              .min = schemas_least(parts, "minLength"),
                              .max = schemas_most(parts, "maxLength")};
    const int rule = grammar_add(c->g, (struct rule){.kind = RULE_STRING, .string = r});
    string_rule_prepare(r, &c->work_left);
    compiler_spend(c, 0);
    return rule;
}

static void add_bound(struct number_range *range, const json_t *part, const char *inclusive,
                      const char *exclusive, bool is_upper)
{
    const json_t *bound = json_member(part, inclusive), *strict = json_member(part, exclusive);
    if (bound)
        number_range_bound(range, bound, is_upper, json_is_true(strict));
    if (strict && !json_is_boolean(strict))
        number_range_bound(range, strict, is_upper, true);
}

struct number_range range_of(struct schema_compiler *c, const struct schemas *parts, bool is_integer)
{
    struct number_range range = number_range_all(is_integer);
    FOR_SCHEMAS (part, parts) {
        add_bound(&range, part, "minimum", "exclusiveMinimum", false);
        add_bound(&range, part, "maximum", "exclusiveMaximum", true);
        const json_t *divisor = json_member(part, "multipleOf");
        if (divisor && !number_range_multiple(&range, divisor))
            compiler_cannot(c, part, "multipleOf", "is too fine, or meets another that is not an integer");
        compiler_spend(c, 20);
    }
    return range;
}

/* The keywords of arrays and objects are left to their rules. */
bool scalar_fits(struct schema_compiler *c, const struct schemas *parts, const json_t *value)
{
    double number;
    if (number_read(value, &number)) {
        const struct number_range range = range_of(c, parts, false);
        return isfinite(number) && number_range_holds(&range, value);
    }
    if (!json_is_string(value))
        return true;
    const char *text = json_string_value(value);
    const size_t length = json_string_length(value);
    int n_characters = 0;
    for (size_t at = 0; at < length; n_characters++)
        utf8_next(text, length, &at);
    return compiler_spend(c, length / 4) && n_characters >= schemas_least(parts, "minLength") &&
           n_characters <= schemas_most(parts, "maxLength") &&
           automaton_accepts(automaton_of(c, parts, NULL, 0), text, length);
}

int rule_for_constant(struct schema_compiler *c, const json_t *value)
{
    struct buffer text = {0};
    json_add_value(&text, value, JSON_STYLE_COMPACT);
    const int rule =
        compiler_spend(c, text.length) ? grammar_literal(c->g, text.data, text.length) : RULE_NEVER;
    buffer_free(&text);
    return rule;
}
