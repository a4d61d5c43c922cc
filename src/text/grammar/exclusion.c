/* A grammar cannot say "not", so `not` and `oneOf` are enforced by proof: we show that no value that we could
 * write for a variant obeys the excluded schema. The proofs are those that schemas lean on in practice:
 * another type, another constant, another range, a property that tells the branches apart. */
#include "text/grammar/compiler.h"

enum { MAX_PROOF_DEPTH = 8 };

static bool misses(struct schema_compiler *c, const struct variant *v, const json_t *schema, int depth);

/* How many of the schemas the variant surely misses. */
static size_t count_missed(struct schema_compiler *c, const struct variant *v, const json_t *schemas,
                           int depth)
{
    size_t n = 0;
    for (size_t i = 0; i < json_array_size(schemas); i++)
        n += misses(c, v, json_array_get(schemas, i), depth);
    return n;
}

static bool misses_by_property(struct schema_compiler *c, const struct variant *v, const char *name,
                               const json_t *schema, int depth)
{
    const json_t *theirs = json_object_get(json_member(schema, "properties"), name);
    if (!theirs)
        return json_is_false(json_member(schema, "additionalProperties")) &&
               !json_member(schema, "patternProperties");
    struct schemas set = schemas_of_property(c, &v->of->parts, name);
    json_t *member = json_object_get(v->constant, name); /* its type may be one that no keyword hints at */
    if (member)
        schemas_add(&set, compiler_keep(c, json_pack("{s:O}", "const", member)));
    c->proof_depth++;
    struct variants ours = variants_of(c, &set);
    c->proof_depth--;
    bool all = true;
    for (size_t i = 0; all && i < ours.count; i++)
        all = misses(c, &ours.all[i], theirs, depth);
    variants_free(&ours);
    schemas_free(&set);
    return all;
}

static bool object_misses(struct schema_compiler *c, const struct variant *v, const json_t *schema, int depth)
{
    const json_t *theirs = json_member(schema, "required");
    for (size_t i = 0; i < json_array_size(theirs); i++) {
        const char *name = json_string_value(json_array_get(theirs, i));
        if (v->constant ? !json_object_get(v->constant, name) : !object_may_have(&v->of->parts, name))
            return true;
        if (misses_by_property(c, v, name, schema, depth)) /* whether we write it or not */
            return true;
    }
    FOR_SCHEMAS (part, &v->of->parts) {
        const json_t *ours = json_member(part, "required");
        for (size_t i = 0; i < json_array_size(ours); i++)
            if (misses_by_property(c, v, json_string_value(json_array_get(ours, i)), schema, depth))
                return true;
    }
    return false;
}

static bool counts_differ(const struct schemas *a, const struct schemas *b, const char *least,
                          const char *most)
{
    return schemas_most(a, most) < schemas_least(b, least) || schemas_most(b, most) < schemas_least(a, least);
}

static bool misses_by_size(struct schema_compiler *c, const struct variant *v, const json_t *schema)
{
    const struct schemas theirs = {.all = &schema, .count = 1}, *ours = &v->of->parts;
    if (v->type != VALUE_NUMBER)
        return v->type == VALUE_STRING
                   ? counts_differ(ours, &theirs, "minLength", "maxLength")
                   : v->type == VALUE_ARRAY && counts_differ(ours, &theirs, "minItems", "maxItems");
    struct number_range a = range_of(c, ours, false);
    const struct number_range b = range_of(c, &theirs, false);
    if (v->constant) {
        number_range_bound(&a, v->constant, false, false);
        number_range_bound(&a, v->constant, true, false);
    }
    return (a.max < b.min && a.rough_max < b.rough_min) || (b.max < a.min && b.rough_max < a.rough_min);
}

static bool misses_listed(struct schema_compiler *c, const struct variant *v, const json_t *schema)
{
    if (v->constant)
        return !keywords_list_value(c, schema, v->constant);
    const json_t *constant = json_object_get(schema, "const"), *list = json_member(schema, "enum");
    unsigned types = constant ? value_type_bit(constant) : list ? 0 : ALL_TYPES;
    for (size_t i = 0; i < json_array_size(list); i++)
        types |= value_type_bit(json_array_get(list, i));
    return !(types & v->type_bits);
}

static bool misses(struct schema_compiler *c, const struct variant *v, const json_t *schema, int depth)
{
    if (json_is_boolean(schema) || depth++ == MAX_PROOF_DEPTH || !keywords_check(c, schema))
        return json_is_false(schema);
    if (v->type == VALUE_NULL && json_is_true(json_member(schema, "nullable")))
        return false;
    if (!(keywords_types(schema) & v->type_bits) || misses_listed(c, v, schema) ||
        misses_by_size(c, v, schema))
        return true;
    const json_t *ref = json_member(schema, "$ref");
    const json_t *any_of = json_member(schema, "anyOf"), *one_of = json_member(schema, "oneOf");
    return (ref && misses(c, v, compiler_follow(c, ref), depth)) ||
           count_missed(c, v, json_member(schema, "allOf"), depth) > 0 ||
           (any_of && count_missed(c, v, any_of, depth) == json_array_size(any_of)) ||
           (one_of && count_missed(c, v, one_of, depth) == json_array_size(one_of)) ||
           (v->type == VALUE_OBJECT && object_misses(c, v, schema, depth));
}

/* Whether every value of a variant obeys a schema that it does not miss. */
static bool obeys(const struct variant *v, const json_t *schema)
{
    const bool lists = json_object_get(schema, "const") || json_member(schema, "enum");
    return keywords_are_simple(schema) &&
           (v->constant || (!lists && !(v->type_bits & ~keywords_types(schema))));
}

bool variant_survives(struct schema_compiler *c, const struct variant *v)
{
    if (c->proof_depth > 0) /* what is proved of more values holds for fewer */
        return true;
    FOR_SCHEMAS (schema, &v->of->excluded) {
        if (misses(c, v, schema, 0))
            continue;
        /* Careless schemas write oneOf for branches that overlap, and mean anyOf. */
        if (obeys(v, schema) && (!c->best_effort || json_object_size(schema) == 0))
            return false;
        compiler_cannot(c, schema, "",
                        "is ruled out by oneOf or not, and cairn cannot tell its values from the allowed "
                        "ones (anyOf has no such limit)");
    }
    return c->ok;
}
