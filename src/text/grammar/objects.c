#include <string.h>

#include "base/alloc.h"
#include "text/chat/xtml.h"
#include "text/grammar/compiler.h"
#include "text/json_writer.h"

enum { MAX_KEY_PATTERNS = 8 };

struct object {
    struct schema_compiler *c;
    const struct schemas *parts;
    bool is_marked;
    struct variants keys; /* what propertyNames allows */
    struct rule record;
};

static struct pattern_use use_of(const json_t *patterns, const char *pattern, bool negated)
{
    return (struct pattern_use){pattern, strlen(pattern), negated, patterns};
}

/* Where it is in doubt whether a pattern matches, the value obeys the schemas for both outcomes. */
struct schemas schemas_of_property(struct schema_compiler *c, const struct schemas *parts, const char *name)
{
    struct schemas set = {0};
    FOR_SCHEMAS (part, parts) {
        const json_t *declared = json_object_get(json_member(part, "properties"), name);
        bool is_additional = !declared;
        schemas_add(&set, declared);
        json_t *patterns = json_member(part, "patternProperties"), *schema;
        const char *pattern;
        json_object_foreach (patterns, pattern, schema) {
            if (compiler_spend(c, 8) && !pattern_takes(c, use_of(patterns, pattern, true), name))
                schemas_add(&set, schema);
            is_additional = is_additional && !pattern_takes(c, use_of(patterns, pattern, false), name);
        }
        if (is_additional)
            schemas_add(&set, json_member(part, "additionalProperties"));
        compiler_spend(c, 1 + set.count);
    }
    return set;
}

static bool any_has(const struct schemas *parts, const char *keyword)
{
    FOR_SCHEMAS (part, parts)
        if (json_member(part, keyword) && !json_is_false(json_member(part, keyword)))
            return true;
    return false;
}

/* A schema that lists properties gets no others unless it asks for them. */
static bool takes_extras(const struct schemas *parts)
{
    int n_declared = 0;
    FOR_SCHEMAS (part, parts) {
        if (json_is_false(json_member(part, "additionalProperties")) &&
            !json_member(part, "patternProperties"))
            return false;
        n_declared += (int)json_object_size(json_member(part, "properties"));
    }
    return n_declared == 0 || any_has(parts, "additionalProperties") || any_has(parts, "patternProperties") ||
           schemas_least(parts, "minProperties") > n_declared;
}

bool object_may_have(const struct schemas *parts, const char *name)
{
    FOR_SCHEMAS (part, parts) {
        const json_t *required = json_member(part, "required");
        for (size_t i = 0; i < json_array_size(required); i++)
            if (json_is_text(json_array_get(required, i), name))
                return true;
        if (json_object_get(json_member(part, "properties"), name))
            return true;
    }
    return takes_extras(parts) || any_has(parts, "propertyNames");
}

static bool is_allowed_key(struct object *o, const char *name)
{
    json_t *key = json_string_nocheck(name);
    bool allowed = false;
    for (size_t i = 0; !allowed && i < o->keys.count && compiler_spend(o->c, 1); i++) {
        const struct variant *v = &o->keys.all[i];
        allowed = v->constant ? values_equal(key, v->constant)
                              : v->type == VALUE_STRING && scalar_fits(o->c, &v->of->parts, key);
    }
    json_decref(key);
    return allowed;
}

/* What follows a key. */
static int rule_for_value(struct object *o, struct schemas set)
{
    if (o->is_marked)
        return rule_for_set(o->c, set, FORM_MARKED_VALUE);
    return IN_TURN(o->c->g, o->c->colon, rule_for_set(o->c, set, FORM_JSON));
}

static int rule_for_member(struct object *o, const char *name)
{
    struct grammar *g = o->c->g;
    if (!compiler_spend(o->c, 60 + strlen(name)) || !is_allowed_key(o, name))
        return RULE_NEVER;
    struct buffer text = {0};
    if (o->is_marked) {
        xtml_escape(&text, name, strlen(name));
        buffer_add_char(&text, '"');
    } else {
        json_add_string(&text, name, strlen(name));
    }
    const int key = grammar_literal(g, text.data, text.length);
    buffer_free(&text);
    const int value = rule_for_value(o, schemas_of_property(o->c, o->parts, name));
    return o->is_marked ? IN_TURN(g, o->c->markup.before_key, key, value) : IN_TURN(g, key, value);
}

static void add_members(struct object *o)
{
    json_t *names = json_object(), *value; /* an ordered set */
    const char *name;
    FOR_SCHEMAS (part, o->parts) {
        const json_t *required = json_member(part, "required");
        for (size_t i = 0; i < json_array_size(required); i++)
            json_object_set_new_nocheck(names, json_string_value(json_array_get(required, i)), json_null());
    }
    o->record.n_required = (int)json_object_size(names);
    FOR_SCHEMAS (part, o->parts)
        json_object_foreach (json_member(part, "properties"), name, value)
            json_object_set_new_nocheck(names, name, json_null());
    for (size_t i = 0; i < o->keys.count; i++)
        if (json_is_string(o->keys.all[i].constant))
            json_object_set_new_nocheck(names, json_string_value(o->keys.all[i].constant), json_null());
    o->record.reserved = xcalloc(json_object_size(names), sizeof *o->record.reserved);
    json_object_foreach (names, name, value) {
        o->record.reserved[o->record.n_reserved++] = string_hash(name, strlen(name));
        id_list_add(&o->record.parts, rule_for_member(o, name));
    }
    json_decref(names);
}

/* Adds the extras whose keys match the pattern `chosen`, if there is one, and no other pattern. */
static void add_extra(struct object *o, const struct schemas *key_parts, const char *chosen)
{
    /* Many JSON parsers refuse a NUL in a key, and an attribute would need escapes for the others. */
    struct pattern_use uses[MAX_KEY_PATTERNS + 1] = {
        use_of(NULL, o->is_marked ? "^[^\\0\"&]*$" : "^[^\\0]*$", false)};
    size_t n_uses = 1;
    struct schemas set = {0};
    FOR_SCHEMAS (part, o->parts) {
        json_t *patterns = json_member(part, "patternProperties"), *schema;
        const char *pattern;
        json_object_foreach (patterns, pattern, schema) {
            if (n_uses == COUNT_OF(uses))
                compiler_fail(o->c, ERR_UNSUPPORTED, patterns, " has more than %d patterns",
                              MAX_KEY_PATTERNS);
            else
                uses[n_uses++] = use_of(patterns, pattern, !chosen || strcmp(pattern, chosen) != 0);
        }
        const json_t *matched = chosen ? json_object_get(patterns, chosen) : NULL;
        schemas_add(&set, matched ? matched : json_member(part, "additionalProperties"));
    }
    id_list_add(
        &o->record.extras,
        rule_for_string(o->c, key_parts, o->is_marked ? STRING_ATTRIBUTE : STRING_JSON, true, uses, n_uses));
    id_list_add(&o->record.extras, rule_for_value(o, set));
}

static void add_extras(struct object *o)
{
    const struct schemas *key_parts = NULL;
    for (size_t i = 0; !key_parts && i < o->keys.count; i++)
        if (o->keys.all[i].type == VALUE_STRING && !o->keys.all[i].constant)
            key_parts = &o->keys.all[i].of->parts;
    if (!key_parts || !takes_extras(o->parts))
        return;
    json_t *seen = json_object(), *schema;
    const char *pattern;
    FOR_SCHEMAS (part, o->parts)
        json_object_foreach (json_member(part, "patternProperties"), pattern, schema) {
            if (o->c->ok && !json_object_get(seen, pattern))
                add_extra(o, key_parts, pattern);
            json_object_set_new_nocheck(seen, pattern, json_null());
        }
    if (json_object_size(seen) == 0 || any_has(o->parts, "additionalProperties"))
        add_extra(o, key_parts, NULL);
    json_decref(seen);
}

/* Among a tool's arguments, "properties": {} says that there are none. */
static bool declares_no_arguments(const struct schemas *parts)
{
    return any_has(parts, "properties") && !any_has(parts, "additionalProperties") &&
           !any_has(parts, "patternProperties") && !any_has(parts, "minProperties");
}

int rule_for_object(struct schema_compiler *c, const struct schemas *parts, enum schema_form form)
{
    const bool is_marked = form == FORM_MARKED_ARGUMENTS;
    struct schemas names = schemas_at(parts, "propertyNames");
    struct object o = {c,
                       parts,
                       is_marked,
                       variants_of(c, &names),
                       {.kind = RULE_RECORD,
                        .min = schemas_least(parts, "minProperties"),
                        .max = schemas_most(parts, "maxProperties"),
                        .separator = is_marked ? RULE_EMPTY : c->comma,
                        .extra_opening = is_marked ? c->markup.before_key : c->quote}};
    if (o.record.min > MAX_DISTINCT_DEMANDED)
        compiler_fail(c, ERR_UNSUPPORTED, NULL, " has a minProperties above %d", MAX_DISTINCT_DEMANDED);
    add_members(&o);
    if (!((is_marked || form == FORM_JSON_ARGUMENTS) && declares_no_arguments(parts)))
        add_extras(&o);
    variants_free(&o.keys);
    schemas_free(&names);
    const int record = grammar_add(c->g, o.record);
    return is_marked ? record : IN_TURN(c->g, grammar_text(c->g, "{"), record, grammar_text(c->g, "}"));
}
