/* A kernel's temporary memory. Each thread keeps one arena, which grows to what its kernels have needed:
 * fresh pages for every launch would cost more than the arithmetic. */
#include "core.h"

#include <stdlib.h>

enum { ALIGNMENT = 64, LARGEST_ARENA = 64 << 20 };

static _Thread_local struct {
    unsigned char *arena;
    size_t capacity, used, wanted;
    void **overflow; /* a chain through each block's first word */
} scratch;

static void *allocate(size_t bytes)
{
    void *memory = aligned_alloc(ALIGNMENT, bytes);
    if (!memory)
        standin_die("the host has no room for %zu bytes of scratch", bytes);
    return memory;
}

void *op_scratch(struct op *op, size_t bytes)
{
    (void)op;
    bytes = (bytes / ALIGNMENT + 1) * ALIGNMENT;
    scratch.wanted += bytes;
    if (bytes <= scratch.capacity - scratch.used) {
        scratch.used += bytes;
        return scratch.arena + scratch.used - bytes;
    }
    void **block = allocate(ALIGNMENT + bytes);
    *block = scratch.overflow;
    scratch.overflow = block;
    return (unsigned char *)block + ALIGNMENT;
}

void scratch_reset(void)
{
    while (scratch.overflow) {
        void **block = scratch.overflow;
        scratch.overflow = *block;
        free(block);
    }
    if (scratch.wanted > scratch.capacity && scratch.capacity < LARGEST_ARENA) {
        free(scratch.arena);
        scratch.capacity = 2 * scratch.wanted < LARGEST_ARENA ? 2 * scratch.wanted : LARGEST_ARENA;
        scratch.arena = allocate(scratch.capacity);
    }
    scratch.used = scratch.wanted = 0;
}

void scratch_free(void)
{
    scratch_reset();
    free(scratch.arena);
    scratch.arena = NULL;
    scratch.capacity = 0;
}
