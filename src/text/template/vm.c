#include "text/template/vm.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "text/template/value.h"

bool vm_fail_as(struct vm *vm, enum error_code code, const char *format, ...)
{
    if (vm->failed)
        return false;
    vm->failed = true;
    vm->err->code = code;
    va_list args;
    va_start(args, format);
    vsnprintf(vm->err->message, sizeof vm->err->message, format, args);
    va_end(args);
    return vm->line > 0 && error_prefix(vm->err, "line %d", vm->line);
}

bool vm_spend(struct vm *vm, size_t n_steps)
{
    vm->n_steps += n_steps;
    if (vm->n_steps > vm->max_steps)
        vm_fail_as(vm, ERR_NO_ROOM, "the template takes more than %" PRIu64 " steps", vm->max_steps);
    return !vm->failed;
}

bool vm_spend_bytes(struct vm *vm, size_t n_bytes)
{
    return vm_spend(vm, 1 + n_bytes / VM_BYTES_PER_STEP);
}

bool vm_enter(struct vm *vm)
{
    if (vm->depth == VM_MAX_DEPTH)
        vm_fail_as(vm, ERR_NO_ROOM, "macro calls or values are nested too deeply");
    if (!vm_spend(vm, 1))
        return false;
    vm->depth++;
    return true;
}

void vm_leave(struct vm *vm)
{
    vm->depth--;
}

static bool set_size(struct vm *vm, struct block *b, size_t contents_bytes)
{
    vm->memory_bytes -= b->size_bytes;
    b->size_bytes = sizeof *b + contents_bytes;
    vm->memory_bytes += b->size_bytes;
    if (vm->memory_bytes > VM_MAX_MEMORY_BYTES)
        vm_fail_as(vm, ERR_NO_ROOM, "the template needs more than %d MiB of memory",
                   VM_MAX_MEMORY_BYTES >> 20);
    return !vm->failed;
}

struct block *block_new(struct vm *vm)
{
    struct block *b = xcalloc(1, sizeof *b);
    b->next = vm->blocks;
    if (b->next)
        b->next->previous = b;
    vm->blocks = b;
    set_size(vm, b, 0);
    vm_push(vm, b);
    return b;
}

bool block_reserve_bytes(struct vm *vm, struct block *b, size_t n_bytes)
{
    if (n_bytes > VM_MAX_STRING_BYTES - b->used)
        return vm_fail_as(vm, ERR_NO_ROOM, "the template makes a text longer than %d MiB",
                          VM_MAX_STRING_BYTES >> 20);
    if (b->used + n_bytes > b->capacity) {
        const size_t capacity = MIN(MAX(b->used + n_bytes, 2 * b->capacity), VM_MAX_STRING_BYTES);
        if (!set_size(vm, b, 2 * capacity))
            return false;
        b->bytes = xreallocarray(b->bytes, capacity + 1, 1);
        b->marks = xreallocarray(b->marks, capacity, 1);
        b->capacity = capacity;
    }
    return vm_spend_bytes(vm, n_bytes);
}

bool block_reserve_items(struct vm *vm, struct block *b, size_t n_items)
{
    if (b->used + n_items > b->capacity) {
        const size_t capacity = MAX(MAX(b->used + n_items, 2 * b->capacity), 4);
        if (!set_size(vm, b, capacity * sizeof *b->items))
            return false;
        b->items = xreallocarray(b->items, capacity, sizeof *b->items);
        b->capacity = capacity;
    }
    return vm_spend(vm, n_items);
}

void block_retain(struct block *b)
{
    if (b && !b->frozen)
        b->n_references++;
}

/* Takes one reference away. With the last one, the block moves from the vm's chain to `*dead`. */
static void drop(struct vm *vm, struct block *b, struct block **dead)
{
    if (!b || b->frozen || --b->n_references > 0)
        return;
    *(b->previous ? &b->previous->next : &vm->blocks) = b->next;
    if (b->next)
        b->next->previous = b->previous;
    b->next = *dead;
    *dead = b;
}

static void block_free(struct vm *vm, struct block *b)
{
    vm->memory_bytes -= b->size_bytes;
    free(b->bytes);
    free(b->marks);
    free(b->items);
    free(b->slots);
    free(b);
}

/* Without recursion, because a loop can nest lists to any depth. */
void block_release(struct vm *vm, struct block *b)
{
    struct block *dead = NULL;
    drop(vm, b, &dead);
    while (dead) {
        struct block *victim = dead;
        dead = victim->next;
        for (size_t i = 0; victim->items && i < victim->used; i++)
            drop(vm, victim->items[i].block, &dead);
        block_free(vm, victim);
    }
}

void vm_push(struct vm *vm, struct block *b)
{
    vm->temporaries =
        xgrow(vm->temporaries, &vm->temporaries_capacity, vm->n_temporaries + 1, sizeof(struct block *));
    vm->temporaries[vm->n_temporaries++] = b;
    block_retain(b);
}

void vm_pop_to(struct vm *vm, size_t n_temporaries)
{
    while (vm->n_temporaries > n_temporaries)
        block_release(vm, vm->temporaries[--vm->n_temporaries]);
}

void vm_freeze(struct vm *vm)
{
    for (struct block *b = vm->blocks; b; b = b->next)
        b->frozen = true;
}

void vm_close(struct vm *vm)
{
    while (vm->blocks) {
        struct block *b = vm->blocks;
        vm->blocks = b->next;
        block_free(vm, b);
    }
    free(vm->temporaries);
}
