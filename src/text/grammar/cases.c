#include "base/alloc.h"
#include "text/grammar/compiler.h"

enum { MAX_CASES = 4096, MAX_VARIANTS = 20000, MAX_CHAIN = 100 };

static void schemas_append(struct schemas *set, const json_t *schema)
{
    set->all = xgrow(set->all, &set->capacity, set->count + 1, sizeof(const json_t *));
    set->all[set->count++] = schema;
}

void schemas_add(struct schemas *set, const json_t *schema)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->all[i] == schema)
            return;
    if (schema && !json_is_true(schema))
        schemas_append(set, schema);
}

void schemas_free(struct schemas *set)
{
    free(set->all);
    *set = (struct schemas){0};
}

struct schemas schemas_at(const struct schemas *set, const char *keyword)
{
    struct schemas values = {0};
    FOR_SCHEMAS (schema, set)
        schemas_add(&values, json_member(schema, keyword));
    return values;
}

int schemas_least(const struct schemas *set, const char *keyword)
{
    double least = 0, count;
    FOR_SCHEMAS (schema, set)
        if (number_read(json_member(schema, keyword), &count))
            least = MAX(least, count);
    return (int)MIN(least, UNLIMITED >> 2);
}

int schemas_most(const struct schemas *set, const char *keyword)
{
    double most = UNLIMITED, count;
    FOR_SCHEMAS (schema, set)
        if (number_read(json_member(schema, keyword), &count))
            most = MIN(most, count);
    return (int)most;
}

static void cases_free(struct cases *cases)
{
    for (size_t i = 0; i < cases->count; i++) {
        schemas_free(&cases->all[i].parts);
        schemas_free(&cases->all[i].excluded);
    }
    free(cases->all);
    *cases = (struct cases){0};
}

static void cases_extend(struct schema_compiler *c, struct cases *to, const struct cases *from)
{
    if (to->count + from->count > MAX_CASES)
        compiler_fail(c, ERR_UNSUPPORTED, NULL, " has more than %d alternatives for one value; simplify it",
                      MAX_CASES);
    for (size_t i = 0;
         i < from->count && compiler_spend(c, 8 + from->all[i].parts.count + from->all[i].excluded.count);
         i++) {
        struct schema_case copy = {0};
        FOR_SCHEMAS (part, &from->all[i].parts)
            schemas_append(&copy.parts, part);
        FOR_SCHEMAS (other, &from->all[i].excluded)
            schemas_append(&copy.excluded, other);
        to->all = xgrow(to->all, &to->capacity, to->count + 1, sizeof *to->all);
        to->all[to->count++] = copy;
    }
}

/* The schemas that led to the one at hand without a step into the value. */
struct chain {
    const json_t *schema;
    const struct chain *before;
    int length;
};

static void demand(struct schema_compiler *c, struct cases *cases, const json_t *schema,
                   const struct chain *before);

static void exclude(struct schema_compiler *c, struct cases *cases, const json_t *schema)
{
    for (size_t i = 0; schema && i < cases->count && compiler_spend(c, 1); i++)
        schemas_append(&cases->all[i].excluded, schema);
}

static void branch(struct schema_compiler *c, struct cases *cases, const json_t *branches, bool only_one,
                   const struct chain *chain)
{
    if (!branches)
        return;
    struct cases all = {0};
    for (size_t i = 0; i < json_array_size(branches) && c->ok; i++) {
        struct cases some = {0};
        cases_extend(c, &some, cases);
        demand(c, &some, json_array_get(branches, i), chain);
        for (size_t other = 0; only_one && some.count > 0 && other < json_array_size(branches); other++)
            exclude(c, &some, other == i ? NULL : json_array_get(branches, other));
        cases_extend(c, &all, &some);
        cases_free(&some);
    }
    cases_free(cases);
    *cases = all;
}

static bool chain_goes_on(struct schema_compiler *c, const struct chain *chain)
{
    for (const struct chain *link = chain->before; link; link = link->before)
        if (link->schema == chain->schema)
            compiler_fail(c, ERR_INVALID, chain->schema,
                          " refers to itself without an object or an array between, so it never ends");
    if (chain->length > MAX_CHAIN)
        compiler_fail(c, ERR_UNSUPPORTED, NULL, " has a chain of more than %d references and alternatives",
                      MAX_CHAIN);
    return compiler_spend(c, 4 + (size_t)chain->length);
}

/* Narrows every case to the values that obey `schema`. */
static void demand(struct schema_compiler *c, struct cases *cases, const json_t *schema,
                   const struct chain *before)
{
    const struct chain chain = {schema, before, before ? before->length + 1 : 1};
    if (json_is_false(schema))
        cases_free(cases);
    if (!chain_goes_on(c, &chain) || !keywords_check(c, schema) || json_is_boolean(schema))
        return;
    struct cases nulls = {0};
    if (json_is_true(json_member(schema, "nullable"))) {
        cases_extend(c, &nulls, cases);
        demand(c, &nulls, compiler_keep(c, json_pack("{s:s}", "type", "null")), &chain);
    }
    for (size_t i = 0; i < cases->count && compiler_spend(c, 1 + cases->all[i].parts.count); i++)
        schemas_add(&cases->all[i].parts, schema);
    exclude(c, cases, json_member(schema, "not"));
    const json_t *ref = json_member(schema, "$ref"), *all_of = json_member(schema, "allOf");
    if (ref)
        demand(c, cases, compiler_follow(c, ref), &chain);
    for (size_t i = 0; i < json_array_size(all_of); i++)
        demand(c, cases, json_array_get(all_of, i), &chain);
    /* OpenAPI's property that tells the branches apart does so only if it is written, even where it has a
     * default. */
    json_t *tag = json_member(json_member(schema, "discriminator"), "propertyName");
    if (json_is_string(tag) && json_member(schema, "oneOf"))
        demand(c, cases, compiler_keep(c, json_pack("{s:[O]}", "required", tag)), &chain);
    branch(c, cases, json_member(schema, "anyOf"), false, &chain);
    branch(c, cases, json_member(schema, "oneOf"), true, &chain);
    cases_extend(c, cases, &nulls);
    cases_free(&nulls);
}

static struct cases cases_of(struct schema_compiler *c, const struct schemas *set)
{
    struct cases cases = {.all = xcalloc(1, sizeof *cases.all), .count = 1, .capacity = 1};
    FOR_SCHEMAS (schema, set)
        demand(c, &cases, schema, NULL);
    if (!c->ok)
        cases_free(&cases);
    return cases;
}

static void add_variant(struct schema_compiler *c, struct variants *out, struct variant v)
{
    if (out->count == MAX_VARIANTS)
        compiler_fail(c, ERR_UNSUPPORTED, NULL, " lists more than %d values for one place", MAX_VARIANTS);
    if (!compiler_spend(c, 4) || !variant_survives(c, &v))
        return;
    out->all = xgrow(out->all, &out->capacity, out->count + 1, sizeof *out->all);
    out->all[out->count++] = v;
}

/* `source` is the part that lists the value, if any does. */
static void add_constant(struct schema_compiler *c, struct variants *out, const struct schema_case *of,
                         const json_t *value, const json_t *source)
{
    FOR_SCHEMAS (part, &of->parts)
        if (!(keywords_types(part) & value_type_bit(value)) ||
            (part != source && !keywords_list_value(c, part, value)))
            return;
    if (scalar_fits(c, &of->parts, value))
        add_variant(c, out, (struct variant){of, value_type_of(value), value_type_bit(value), value});
}

static void add_variants(struct schema_compiler *c, struct variants *out, const struct schema_case *of)
{
    unsigned types = ALL_TYPES, hinted = 0;
    FOR_SCHEMAS (part, &of->parts) {
        const json_t *constant = json_object_get(part, "const"), *list = json_member(part, "enum");
        if (constant)
            add_constant(c, out, of, constant, NULL);
        for (size_t i = 0; !constant && c->ok && i < json_array_size(list); i++)
            add_constant(c, out, of, json_array_get(list, i), part);
        if (constant || list)
            return;
        types &= keywords_types(part);
        hinted |= keywords_hinted_types(part);
    }
    if (types == ALL_TYPES && hinted) /* a schema with `properties` and no type means an object */
        types = hinted;
    const json_t *few[] = {json_null(), json_true(), json_false()};
    for (size_t i = 0; i < COUNT_OF(few); i++)
        if (types & value_type_bit(few[i]))
            add_constant(c, out, of, few[i], NULL);
    for (enum value_type type = VALUE_NUMBER; type < N_VALUE_TYPES; type++)
        if (types >> type & 1)
            add_variant(c, out,
                        (struct variant){
                            of, type, 1U << type | (type == VALUE_NUMBER ? types & TYPE_FRACTION : 0), NULL});
}

struct variants variants_of(struct schema_compiler *c, const struct schemas *set)
{
    struct variants variants = {.cases = cases_of(c, set)};
    for (size_t i = 0; i < variants.cases.count && c->ok; i++)
        add_variants(c, &variants, &variants.cases.all[i]);
    return variants;
}

void variants_free(struct variants *variants)
{
    free(variants->all);
    cases_free(&variants->cases);
}
