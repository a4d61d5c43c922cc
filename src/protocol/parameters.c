#include "protocol/parameters.h"

#include <assert.h>

static bool same_value(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

static bool is_neutral(const json_t *value, const char *neutral)
{
    json_t *values = json_loads(neutral ? neutral : "[]", 0, NULL);
    assert(json_is_array(values));
    bool found = false;
    for (size_t i = 0; i < json_array_size(values); i++)
        found |= same_value(value, json_array_get(values, i));
    json_decref(values);
    return found;
}

void parameters_refuse(const struct json_fields *f, const struct refusal *table)
{
    struct json_fields unsupported = *f;
    unsupported.code = ERR_UNSUPPORTED;
    for (const struct refusal *row = table; row->key; row++) {
        const json_t *value = json_member(f->object, row->key);
        if (value && !is_neutral(value, row->neutral))
            json_field_fail(&unsupported, row->key, "is not supported%s; %s",
                            row->neutral ? " with this value" : "",
                            row->advice ? row->advice : "leave it out");
    }
}
