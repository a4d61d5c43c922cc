/* What one compilation or one rendering runs on: its memory, its limits and its first failure.
 *
 * Failure sticks. After vm_fail, nothing grows, vm_spend returns false and every function still returns
 * some valid value, so callers check only where they loop or recurse.
 *
 * Memory is counted blocks. A new block is held by the vm's stack of temporaries, which each statement
 * pops when it ends; a block outlives that only if a list or a dict refers to it. So the code that
 * computes with values never frees one. Cycles last until vm_close. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    VM_MAX_DEPTH = 1000, /* of statements, expressions, macro calls and nested values together */
    VM_MAX_STRING_BYTES = 64 << 20,
    VM_MAX_MEMORY_BYTES = 512 << 20,
    VM_BYTES_PER_STEP = 32, /* copied or searched in about the time that one operator takes */
};

struct value;

/* The storage of strings, or of lists and dicts. It only grows at its end, so views of it stay true,
 * but it may move: a pointer into it is stale once anything has been added to the same block. */
struct block {
    struct block *previous, *next; /* among all blocks of the vm */
    size_t n_references;
    size_t used, capacity; /* in bytes or in items */
    size_t size_bytes;     /* as counted against the limit */
    bool frozen;           /* part of a compiled template, which threads share: never written */
    char *bytes, *marks;   /* of strings; a NUL follows the last byte */
    struct value *items;   /* of lists; keys and values by turns in a dict */
    uint32_t *slots;       /* a large dict's hash table: 1 + an entry's number, or 0 */
    size_t n_slots;
};

struct vm {
    struct error *err;
    bool failed;
    int line; /* of the template, for messages; 0 if none applies */
    int depth;
    uint64_t n_steps, max_steps;
    size_t memory_bytes;
    struct block *blocks;
    struct block **temporaries;
    size_t n_temporaries, temporaries_capacity;
};

void vm_close(struct vm *vm);

/* Both return false. vm_fail is for faults while rendering, which are ERR_INVALID. */
bool vm_fail_as(struct vm *vm, enum error_code code, const char *format, ...) PRINTF_LIKE(3, 4);
#define vm_fail(vm, ...) vm_fail_as(vm, ERR_INVALID, __VA_ARGS__)

/* These count work and recursion, and return whether to go on. Only a vm_enter that did is left. */
bool vm_spend(struct vm *vm, size_t n_steps);
bool vm_spend_bytes(struct vm *vm, size_t n_bytes);
bool vm_enter(struct vm *vm);
void vm_leave(struct vm *vm);

void vm_push(struct vm *vm, struct block *b); /* makes `b`, which may be NULL, a temporary */
void vm_pop_to(struct vm *vm, size_t n_temporaries);
void vm_freeze(struct vm *vm); /* all blocks */

struct block *block_new(struct vm *vm);
void block_retain(struct block *b); /* both take NULL */
void block_release(struct vm *vm, struct block *b);

/* Each makes room for that many more, or fails. */
bool block_reserve_bytes(struct vm *vm, struct block *b, size_t n_bytes);
bool block_reserve_items(struct vm *vm, struct block *b, size_t n_items);
