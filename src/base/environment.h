#pragma once

#include <stdlib.h>

/* The environment variable's value, or `fallback` if it is unset or empty. */
static inline const char *environment_or(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}
