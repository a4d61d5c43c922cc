/* The keywords of one schema: which there are, what their values must look like, and the types of values. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "text/grammar/compiler.h"

const char *const value_type_names[N_VALUE_TYPES] = {"null",   "boolean", "number",
                                                     "string", "array",   "object"};

enum {
    NUMBERS = 1 << VALUE_NUMBER | TYPE_FRACTION,
    STRINGS = 1 << VALUE_STRING,
    ARRAYS = 1 << VALUE_ARRAY,
    OBJECTS = 1 << VALUE_OBJECT
};
/* What a keyword's value must look like. The first three are those of const, type and enum alone. */
enum shape {
    ANY_VALUE,
    TYPES,
    LIST,
    SCHEMA,
    SCHEMA_LIST,
    SCHEMA_OR_LIST,
    SCHEMA_MAP,
    NAMES,
    TEXT,
    FLAG,
    COUNT,
    NUMBER,
    BOUND,
    DIVISOR,
    UNENFORCED
};

static const char *const shape_names[] = {
    [TYPES] = "one of null, boolean, integer, number, string, array and object, or an array of them",
    [LIST] = "an array",
    [SCHEMA] = "a schema",
    [SCHEMA_LIST] = "an array of schemas",
    [SCHEMA_OR_LIST] = "a schema",
    [SCHEMA_MAP] = "an object of schemas",
    [NAMES] = "an array of names",
    [TEXT] = "a string",
    [FLAG] = "true or false",
    [COUNT] = "a whole number that is not negative",
    [NUMBER] = "a number",
    [BOUND] = "a number",
    [DIVISOR] = "a number above zero",
};

/* Any other keyword is a note, such as `description`, and changes nothing. */
static const struct keyword {
    const char *name;
    enum shape shape;
    unsigned types; /* of the values that it speaks of, if not all */
} keywords[] = {
    {"type", TYPES, 0},
    {"enum", LIST, 0},
    {"const", ANY_VALUE, 0},
    {"nullable", FLAG, 0},
    {"$ref", TEXT, 0},
    {"allOf", SCHEMA_LIST, 0},
    {"anyOf", SCHEMA_LIST, 0},
    {"oneOf", SCHEMA_LIST, 0},
    {"not", SCHEMA, 0},
    {"minimum", NUMBER, NUMBERS},
    {"maximum", NUMBER, NUMBERS},
    {"exclusiveMinimum", BOUND, NUMBERS},
    {"exclusiveMaximum", BOUND, NUMBERS},
    {"multipleOf", DIVISOR, NUMBERS},
    {"minLength", COUNT, STRINGS},
    {"maxLength", COUNT, STRINGS},
    {"pattern", TEXT, STRINGS},
    {"format", TEXT, 0},
    {"items", SCHEMA_OR_LIST, ARRAYS},
    {"prefixItems", SCHEMA_LIST, ARRAYS},
    {"additionalItems", SCHEMA, ARRAYS},
    {"minItems", COUNT, ARRAYS},
    {"maxItems", COUNT, ARRAYS},
    {"uniqueItems", FLAG, ARRAYS},
    {"properties", SCHEMA_MAP, OBJECTS},
    {"required", NAMES, OBJECTS},
    {"additionalProperties", SCHEMA, OBJECTS},
    {"patternProperties", SCHEMA_MAP, OBJECTS},
    {"propertyNames", SCHEMA, OBJECTS},
    {"minProperties", COUNT, OBJECTS},
    {"maxProperties", COUNT, OBJECTS},
    {"if", UNENFORCED, 0},
    {"contains", UNENFORCED, 0},
    {"dependencies", UNENFORCED, 0},
    {"dependentRequired", UNENFORCED, 0},
    {"dependentSchemas", UNENFORCED, 0},
    {"unevaluatedItems", UNENFORCED, 0},
    {"unevaluatedProperties", UNENFORCED, 0},
    {"$dynamicRef", UNENFORCED, 0},
    {"$recursiveRef", UNENFORCED, 0},
};

enum value_type value_type_of(const json_t *value)
{
    double number;
    if (number_read(value, &number))
        return VALUE_NUMBER;
    if (json_is_object(value) || json_is_array(value))
        return json_is_object(value) ? VALUE_OBJECT : VALUE_ARRAY;
    return json_is_string(value) ? VALUE_STRING : json_is_null(value) ? VALUE_NULL : VALUE_BOOLEAN;
}

unsigned value_type_bit(const json_t *value)
{
    double number;
    return number_read(value, &number) && number != floor(number) ? TYPE_FRACTION
                                                                  : 1U << value_type_of(value);
}

/* As JSON Schema compares: 1 equals 1.0. */
bool values_equal(const json_t *a, const json_t *b)
{
    double x, y;
    if (!b || value_type_of(a) != value_type_of(b))
        return false;
    if (json_typeof(a) != json_typeof(b) && number_read(a, &x) && number_read(b, &y))
        return x == y;
    if (!json_is_array(a) && !json_is_object(a))
        return json_equal(a, b);
    bool equal = json_array_size(a) == json_array_size(b) && json_object_size(a) == json_object_size(b);
    for (size_t i = 0; i < json_array_size(a); i++)
        equal = equal && values_equal(json_array_get(a, i), json_array_get(b, i));
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)a, key, member)
        equal = equal && values_equal(member, json_object_get(b, key));
    return equal;
}

bool keywords_list_value(struct schema_compiler *c, const json_t *schema, const json_t *value)
{
    const json_t *constant = json_object_get(schema, "const"), *list = json_member(schema, "enum");
    size_t i = 0;
    while (i < json_array_size(list) && !values_equal(value, json_array_get(list, i)))
        i++;
    compiler_spend(c, i / 4);
    return (!constant || values_equal(value, constant)) && (!list || i < json_array_size(list));
}

/* 0 for what names no type. */
static unsigned types_named(const json_t *name)
{
    for (int type = 0; type < N_VALUE_TYPES; type++)
        if (json_is_text(name, value_type_names[type]))
            return type == VALUE_NUMBER ? NUMBERS : 1U << type;
    return json_is_text(name, "integer") ? 1U << VALUE_NUMBER : 0;
}

unsigned keywords_types(const json_t *schema)
{
    const json_t *type = json_member(schema, "type");
    unsigned types = type ? types_named(type) : ALL_TYPES;
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= types_named(json_array_get(type, i));
    return types;
}

static const struct keyword *find_keyword(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (strcmp(keywords[i].name, name) == 0)
            return &keywords[i];
    return NULL;
}

unsigned keywords_hinted_types(const json_t *schema)
{
    unsigned types = 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].types && json_member(schema, keywords[i].name))
            types |= keywords[i].types;
    return types;
}

bool keywords_are_simple(const json_t *schema)
{
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].shape > LIST && json_member(schema, keywords[i].name))
            return false;
    return true;
}

bool keywords_only_refer(const json_t *schema)
{
    if (!json_is_string(json_member(schema, "$ref")))
        return false;
    int n = 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        n += json_object_get(schema, keywords[i].name) != NULL;
    return n == 1;
}

static bool has_shape(const json_t *value, enum shape shape);

static bool all_have_shape(const json_t *values, enum shape shape)
{
    bool all = true;
    for (size_t i = 0; i < json_array_size(values); i++)
        all = all && has_shape(json_array_get(values, i), shape);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)values, key, value)
        all = all && has_shape(value, shape);
    return all;
}

static bool are_names(const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        if (!json_is_string(name) || strlen(json_string_value(name)) != json_string_length(name))
            return false;
    }
    return json_is_array(names);
}

static bool has_shape(const json_t *value, enum shape shape)
{
    double number;
    const bool is_number = number_read(value, &number);
    switch (shape) {
    case TYPES:
        return json_is_array(value) ? are_names(value) && all_have_shape(value, TYPES)
                                    : types_named(value) != 0;
    case LIST:
        return json_is_array(value);
    case SCHEMA:
        return json_is_boolean(value) || value_type_of(value) == VALUE_OBJECT;
    case SCHEMA_LIST:
        return json_is_array(value) && all_have_shape(value, SCHEMA);
    case SCHEMA_OR_LIST:
        return has_shape(value, json_is_array(value) ? SCHEMA_LIST : SCHEMA);
    case SCHEMA_MAP:
        return json_is_object(value) && all_have_shape(value, SCHEMA);
    case NAMES:
        return are_names(value);
    case TEXT:
        return json_is_string(value);
    case FLAG:
        return json_is_boolean(value);
    case COUNT:
        return is_number && number >= 0 && number == floor(number);
    case NUMBER:
        return is_number;
    case BOUND:
        return is_number || json_is_boolean(value); /* draft 4's */
    case DIVISOR:
        return is_number && number > 0;
    default:
        return true;
    }
}

bool keywords_check(struct schema_compiler *c, const json_t *schema)
{
    if (!has_shape(schema, SCHEMA))
        compiler_fail(c, ERR_INVALID, schema, " must be a schema: an object, true or false");
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)schema, name, value) {
        const struct keyword *keyword = json_is_null(value) ? NULL : find_keyword(name);
        if (!compiler_spend(c, 4 + (keyword ? json_object_size(value) + json_array_size(value) / 4 : 0)))
            break;
        if (keyword && keyword->shape == UNENFORCED)
            compiler_cannot(c, schema, name, "is a keyword that cairn cannot enforce");
        else if (keyword && !has_shape(value, keyword->shape))
            compiler_fail(c, ERR_INVALID, schema, ".%s must be %s", name, shape_names[keyword->shape]);
    }
    return c->ok;
}
