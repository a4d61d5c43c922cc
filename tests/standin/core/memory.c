/* Device memory and pinned host memory.
 *
 * A device address lies in a mapping that allows no access, and the bytes stand elsewhere. They are private
 * mappings of one file of ones, so they start as NaN and cost nothing until they are written. No address is
 * ever given out twice. */
#include "core.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ONES_BYTES = 16 << 20, ALIGNMENT = 64 };

struct block {
    unsigned char *address, *memory;
    size_t bytes;
    int owner;
};

struct blocks {
    struct block *items;
    size_t n;
};

static struct blocks live, freed; /* live is sorted by falling address, the order in which mmap gives them */
static size_t used[MAX_DEVICES], peak;
static int n_working;

static void insert(struct blocks *blocks, size_t at, struct block block)
{
    struct block *items = realloc(blocks->items, (blocks->n + 1) * sizeof block);
    if (!items)
        standin_die("the host has no room for the table of allocations");
    memmove(items + at + 1, items + at, (blocks->n++ - at) * sizeof block);
    items[at] = block;
    blocks->items = items;
}

/* The index of the first block that starts at or below the address. */
static size_t search(const void *address)
{
    size_t low = 0, high = live.n;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)live.items[middle].address > (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct block *find(const void *address)
{
    size_t i = search(address);
    bool inside = i < live.n && (uintptr_t)address - (uintptr_t)live.items[i].address < live.items[i].bytes;
    return inside ? &live.items[i] : NULL;
}

static unsigned char *reserve(void *at, size_t bytes)
{
    void *start =
        mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

/* The file of ones, at least `bytes` long. */
static int ones(size_t bytes)
{
    static int file = -1;
    static size_t length;
    static unsigned char chunk[1 << 16];
    if (file < 0)
        file = memfd_create("ascend-standin", MFD_CLOEXEC);
    for (; length < bytes; length += sizeof chunk) {
        memset(chunk, 0xff, sizeof chunk);
        if (pwrite(file, chunk, sizeof chunk, (off_t)length) != sizeof chunk)
            standin_die("the host has no room for the first contents of device memory");
    }
    return file;
}

static unsigned char *map_ones(size_t bytes)
{
    unsigned char *start = reserve(NULL, bytes);
    for (size_t at = 0; start && at < bytes; at += ONES_BYTES) {
        size_t n = bytes - at < ONES_BYTES ? bytes - at : ONES_BYTES;
        if (mmap(start + at, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, ones(n),
                 0) == MAP_FAILED) {
            munmap(start, bytes);
            return NULL;
        }
    }
    return start;
}

void *memory_allocate(size_t bytes, int owner)
{
    bool pinned = owner == PINNED;
    if (!pinned && (bytes > settings()->device_bytes || used[owner] + bytes > settings()->device_bytes))
        return NULL;
    struct block block = {.bytes = bytes, .owner = owner};
    /* A device address has the alignment that the vendor promises, and no more. */
    unsigned char *start = pinned ? NULL : reserve(NULL, bytes + ALIGNMENT);
    if (!(pinned || start) || !(block.memory = map_ones(bytes)))
        return NULL;
    block.address = pinned ? block.memory : start + ALIGNMENT;
    insert(&live, search(block.address), block);
    count_add(pinned ? HOST_ALLOCATIONS : ALLOCATIONS, 1);
    if (!pinned && (used[owner] += bytes) > peak)
        peak = used[owner];
    return block.address;
}

static void unmap_freed(void)
{
    while (freed.n && !n_working) {
        const struct block *block = &freed.items[--freed.n];
        if (block->owner == PINNED)
            reserve(block->memory, block->bytes);
        else
            munmap(block->memory, block->bytes);
    }
}

bool memory_free(void *address, int owner)
{
    const struct block *block = find(address);
    if (!block || block->address != address || block->owner != owner)
        return false;
    if (owner != PINNED)
        used[owner] -= block->bytes;
    insert(&freed, freed.n, *block);
    size_t i = (size_t)(block - live.items);
    memmove(live.items + i, live.items + i + 1, (--live.n - i) * sizeof *block);
    unmap_freed();
    return true;
}

int memory_owner(const void *address)
{
    const struct block *block = find(address);
    return block ? block->owner : PAGEABLE;
}

unsigned char *memory_reach(const void *address, size_t bytes, int owner)
{
    const struct block *block = find(address);
    if (!block || block->owner != owner)
        return NULL;
    size_t offset = (uintptr_t)address - (uintptr_t)block->address;
    return bytes <= block->bytes - offset ? block->memory + offset : NULL;
}

size_t memory_used(int device)
{
    return used[device];
}

size_t memory_peak(void)
{
    return peak;
}

size_t memory_blocks(bool pinned)
{
    size_t n = 0;
    for (size_t i = 0; i < live.n; i++)
        n += (live.items[i].owner == PINNED) == pinned;
    return n;
}

void memory_work_begin(void)
{
    n_working++;
    standin_unlock();
}

void memory_work_end(void)
{
    standin_lock();
    n_working--;
    unmap_freed();
}
