/* Reading a report, as --json prints it, in order to show it to people. Any field may be missing. */
#pragma once

#include "base/json.h"

/* 0 and "" for a field that is missing, or of another type. */
static inline double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Of a field that is an object of numbers. */
static inline double sum_of(const json_t *object, const char *key)
{
    json_t *numbers = json_object_get(object, key);
    double sum = 0;
    for (void *at = json_object_iter(numbers); at; at = json_object_iter_next(numbers, at))
        sum += json_number_value(json_object_iter_value(at));
    return sum;
}
