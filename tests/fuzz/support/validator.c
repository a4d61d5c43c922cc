#include "validator.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/json.h"

enum { MAX_STEPS = 2000 }; /* since references may go round */

struct judge {
    const json_t *root;
    int n_steps;
};

static enum verdict judge(struct judge *j, const json_t *schema, const json_t *value);

static enum verdict both(enum verdict a, enum verdict b)
{
    return MIN(a, b);
}

static enum verdict holds(bool condition)
{
    return condition ? VALID : INVALID;
}

static enum verdict unless_present(const json_t *schema, const char *key)
{
    return json_member(schema, key) ? UNDECIDED : VALID;
}

static bool is_between(const json_t *schema, const char *least, const char *most, double number)
{
    const json_t *min = json_member(schema, least), *max = json_member(schema, most);
    return !(json_is_real(min) && number < json_real_value(min)) &&
           !(json_is_real(max) && number > json_real_value(max));
}

static bool has_type(const json_t *value, const json_t *name)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object", [JSON_ARRAY] = "array",   [JSON_STRING] = "string", [JSON_REAL] = "number",
        [JSON_TRUE] = "boolean",  [JSON_FALSE] = "boolean", [JSON_NULL] = "null"};
    for (size_t i = 0; i < json_array_size(name); i++)
        if (has_type(value, json_array_get(name, i)))
            return true;
    if (json_is_text(name, "integer"))
        return json_is_real(value) && json_real_value(value) == floor(json_real_value(value));
    return json_is_text(name, names[json_typeof(value)]);
}

static size_t count_equal(const json_t *list, const json_t *value)
{
    size_t n = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        n += json_equal(json_array_get(list, i), value) != 0;
    return n;
}

static bool is_excluded(const json_t *schema, const char *exclusive, const char *inclusive, double number)
{
    const json_t *bound = json_member(schema, exclusive);
    bound = json_is_true(bound) ? json_member(schema, inclusive) : bound;
    return json_is_real(bound) && json_real_value(bound) == number;
}

static enum verdict judge_multiple(const json_t *schema, double number)
{
    const double divisor = json_real_value(json_member(schema, "multipleOf"));
    if (divisor >= 1 && divisor < 0x1p53 && divisor == floor(divisor))
        return holds(fmod(number, divisor) == 0);
    return unless_present(schema, "multipleOf");
}

static enum verdict judge_number(const json_t *schema, double number)
{
    return both(judge_multiple(schema, number),
                holds(is_between(schema, "minimum", "maximum", number) &&
                      is_between(schema, "exclusiveMinimum", "exclusiveMaximum", number) &&
                      !is_excluded(schema, "exclusiveMinimum", "minimum", number) &&
                      !is_excluded(schema, "exclusiveMaximum", "maximum", number)));
}

static enum verdict judge_string(const json_t *schema, const json_t *string)
{
    int n_characters = 0;
    for (size_t i = 0; i < json_string_length(string); i++)
        n_characters += (json_string_value(string)[i] & 0xC0) != 0x80;
    return both(both(unless_present(schema, "pattern"), unless_present(schema, "format")),
                holds(is_between(schema, "minLength", "maxLength", n_characters)));
}

static enum verdict judge_array(struct judge *j, const json_t *schema, const json_t *array)
{
    const json_t *items = json_member(schema, "items");
    const json_t *first = json_is_array(items) ? items : json_member(schema, "prefixItems");
    const json_t *rest = json_is_array(items) ? json_member(schema, "additionalItems") : items;
    enum verdict v = holds(is_between(schema, "minItems", "maxItems", (double)json_array_size(array)));
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        v = both(v, judge(j, i < json_array_size(first) ? json_array_get(first, i) : rest, item));
        if (json_is_true(json_member(schema, "uniqueItems")))
            v = both(v, holds(count_equal(array, item) == 1));
    }
    return v;
}

static enum verdict judge_object(struct judge *j, const json_t *schema, const json_t *object)
{
    const json_t *required = json_member(schema, "required"), *member;
    const enum verdict patterns = unless_present(schema, "patternProperties");
    enum verdict v =
        both(patterns,
             holds(is_between(schema, "minProperties", "maxProperties", (double)json_object_size(object))));
    for (size_t i = 0; i < json_array_size(required); i++) {
        const json_t *name = json_array_get(required, i);
        v = both(v, holds(json_object_getn(object, json_string_value(name), json_string_length(name))));
    }
    const char *key;
    json_object_foreach ((json_t *)object, key, member) {
        const json_t *own = json_object_get(json_member(schema, "properties"), key);
        if (own || patterns == VALID)
            v = both(v, judge(j, own ? own : json_member(schema, "additionalProperties"), member));
        json_t *name = json_string(key);
        v = both(v, judge(j, json_member(schema, "propertyNames"), name));
        json_decref(name);
    }
    return v;
}

/* Whether from `least` to `most` of the list's schemas hold. */
static enum verdict judge_list(struct judge *j, const json_t *list, const json_t *value, size_t least,
                               size_t most)
{
    size_t counts[VALID + 1] = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        counts[judge(j, json_array_get(list, i), value)]++;
    const size_t surely = counts[VALID], perhaps = surely + counts[UNDECIDED];
    if (!list || (surely >= least && perhaps <= most))
        return VALID;
    return perhaps < least || surely > most ? INVALID : UNDECIDED;
}

static enum verdict judge_reference(struct judge *j, const char *path, const json_t *value)
{
    const json_t *target = *path == '#' && !strpbrk(path, "~%") ? j->root : NULL;
    for (path += target != NULL; target && *path == '/'; path += 1 + strcspn(path + 1, "/"))
        target = json_object_getn(target, path + 1, strcspn(path + 1, "/"));
    return target && !*path ? judge(j, target, value) : UNDECIDED;
}

static enum verdict judge_combinations(struct judge *j, const json_t *schema, const json_t *value)
{
    const json_t *all = json_member(schema, "allOf"), *negated = json_member(schema, "not");
    const char *reference = json_string_value(json_member(schema, "$ref"));
    enum verdict v = judge_list(j, all, value, json_array_size(all), SIZE_MAX);
    v = both(v, judge_list(j, json_member(schema, "anyOf"), value, 1, SIZE_MAX));
    v = both(v, judge_list(j, json_member(schema, "oneOf"), value, 1, 1));
    v = both(v, negated ? VALID - judge(j, negated, value) : VALID);
    return both(v, reference ? judge_reference(j, reference, value) : VALID);
}

static enum verdict judge(struct judge *j, const json_t *schema, const json_t *value)
{
    if (!json_is_object(schema))
        return holds(!json_is_false(schema));
    if (j->n_steps++ > MAX_STEPS || (json_is_null(value) && json_is_true(json_member(schema, "nullable"))) ||
        fabs(json_real_value(value)) >= 0x1p53) /* where a real has lost digits */
        return UNDECIDED;
    const json_t *type = json_member(schema, "type"), *choices = json_member(schema, "enum");
    const json_t *constant = json_object_get(schema, "const");
    if ((type && !has_type(value, type)) || (choices && !count_equal(choices, value)) ||
        (constant && !json_equal(constant, value)))
        return INVALID;
    const enum verdict v = json_is_real(value)     ? judge_number(schema, json_real_value(value))
                           : json_is_string(value) ? judge_string(schema, value)
                           : json_is_array(value)  ? judge_array(j, schema, value)
                           : json_is_object(value) ? judge_object(j, schema, value)
                                                   : VALID;
    return both(v, judge_combinations(j, schema, value));
}

enum verdict validate(const json_t *schema, const json_t *value)
{
    return judge(&(struct judge){.root = schema}, schema, value);
}
