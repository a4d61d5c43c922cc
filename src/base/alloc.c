#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *or_abort(void *memory)
{
    if (!memory) {
        fputs("cairn: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size_bytes)
{
    return or_abort(malloc(MAX(size_bytes, 1)));
}

void *xcalloc(size_t count, size_t size_bytes)
{
    return or_abort(calloc(MAX(count, 1), MAX(size_bytes, 1)));
}

void *xcalloc_aligned(size_t count, size_t size_bytes)
{
    uint64_t total;
    void *memory = NULL;
    if (checked_mul(count, size_bytes, &total) &&
        posix_memalign(&memory, CACHE_LINE_BYTES, MAX(total, 1)) == 0)
        memset(memory, 0, total);
    return or_abort(memory);
}

void *xreallocarray(void *old, size_t count, size_t size_bytes)
{
    return or_abort(reallocarray(old, MAX(count, 1), MAX(size_bytes, 1)));
}

char *xstrdup(const char *text)
{
    return xstrndup(text, strlen(text));
}

char *xstrndup(const char *text, size_t length)
{
    char *copy = xmalloc(length + 1);
    if (length)
        memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

char *xasprintf(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    return or_abort(length < 0 ? NULL : text);
}

void *xgrow(void *items, size_t *capacity, size_t needed, size_t size_bytes)
{
    if (items && needed <= *capacity)
        return items;
    *capacity = MAX(MAX(needed, 2 * *capacity), 16);
    return xreallocarray(items, *capacity, size_bytes);
}
