/* Finds the name that a user most likely meant. */
#pragma once

#include <stddef.h>

struct spelling {
    const char *typed;
    size_t length;
    const char *best; /* NULL while no candidate is near enough */
    size_t distance;  /* edits that a better candidate must stay below */
};

struct spelling spelling_start(const char *typed, size_t length);
void spelling_consider(struct spelling *s, const char *candidate);
