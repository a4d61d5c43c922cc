/* Small allocations and size arithmetic. The x-functions abort when memory runs out, so use them
 * only for sizes that have been checked. They never return NULL, even for zero bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

enum { CACHE_LINE_BYTES = 64 };

#define NEVER_NULL __attribute__((returns_nonnull))

void *xmalloc(size_t size_bytes) NEVER_NULL;
void *xcalloc(size_t count, size_t size_bytes) NEVER_NULL;
void *xcalloc_aligned(size_t count, size_t size_bytes) NEVER_NULL; /* starts on a cache line */
void *xreallocarray(void *old, size_t count, size_t size_bytes) NEVER_NULL;
char *xstrdup(const char *text) NEVER_NULL;
char *xstrndup(const char *text, size_t length) NEVER_NULL; /* copies NULs too, and adds one */
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2) NEVER_NULL;

/* Returns `items`, moved if need be, with room for `needed` of them. Capacity doubles. */
void *xgrow(void *items, size_t *capacity, size_t needed, size_t size_bytes) NEVER_NULL;

/* False on overflow. */
static inline bool checked_mul(uint64_t a, uint64_t b, uint64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool checked_add(uint64_t a, uint64_t b, uint64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}
