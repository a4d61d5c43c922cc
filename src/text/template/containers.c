/* Lists and dicts. */
#include <stdlib.h>

#include "base/alloc.h"
#include "text/template/value.h"

enum { MAX_UNHASHED_ENTRIES = 8 };

struct value list_at(struct value list, size_t i)
{
    return list.block->items[list.start + i];
}

static void append(struct block *b, struct value item)
{
    block_retain(item.block);
    b->items[b->used++] = item;
}

/* Makes the list the end of a block with room for `n_items` more, by copying it if need be. */
static bool make_room(struct vm *vm, struct value *list, size_t n_items)
{
    if (vm->failed)
        return false;
    if (list->block && !list->block->frozen && list->start + list->length == list->block->used)
        return block_reserve_items(vm, list->block, n_items);
    struct block *copy = block_new(vm);
    if (!block_reserve_items(vm, copy, list->length + n_items))
        return false;
    for (size_t i = 0; list->block && i < list->length; i++)
        append(copy, list_at(*list, i));
    list->block = copy;
    list->start = 0;
    return true;
}

void list_add(struct vm *vm, struct value *list, struct value item)
{
    if (make_room(vm, list, 1)) {
        append(list->block, item);
        list->length++;
    }
}

void list_extend(struct vm *vm, struct value *list, struct value more)
{
    if (more.length == 0 || !make_room(vm, list, more.length))
        return;
    for (size_t i = 0; i < more.length; i++)
        append(list->block, list_at(more, i));
    list->length += more.length;
}

struct value list_reversed(struct vm *vm, struct value list)
{
    struct value reversed = value_marked(EMPTY(list.kind), list.foreign);
    for (size_t i = list.length; i > 0; i--)
        list_add(vm, &reversed, list_at(list, i - 1));
    return reversed;
}

struct sorting {
    struct vm *vm;
    struct value keys;
    bool descending;
};

static int compare_positions(const void *first, const void *second, void *context)
{
    const struct sorting *s = context;
    const size_t i = *(const size_t *)first, j = *(const size_t *)second;
    const enum order order = value_order(s->vm, list_at(s->keys, i), list_at(s->keys, j));
    if (order == ORDER_LESS || order == ORDER_GREATER)
        return s->descending ? -order : order;
    return (i > j) - (i < j);
}

struct value list_sorted(struct vm *vm, struct value list, struct value keys, bool descending)
{
    struct value sorted = value_marked(EMPTY(VALUE_LIST), list.foreign);
    if (vm->failed) /* so some keys may be missing */
        return sorted;
    size_t *positions = xcalloc(list.length, sizeof *positions);
    for (size_t i = 0; i < list.length; i++)
        positions[i] = i;
    struct sorting sorting = {vm, keys, descending};
    qsort_r(positions, list.length, sizeof *positions, compare_positions, &sorting);
    for (size_t i = 0; i < list.length; i++)
        list_add(vm, &sorted, list_at(list, positions[i]));
    free(positions);
    return sorted;
}

size_t dict_count(struct value dict)
{
    return dict.block->used / 2;
}

struct value dict_key(struct value dict, size_t i)
{
    return dict.block->items[2 * i];
}

struct value dict_value(struct value dict, size_t i)
{
    return dict.block->items[2 * i + 1];
}

struct value dict_keys(struct vm *vm, struct value dict)
{
    struct value keys = value_marked(EMPTY(VALUE_LIST), dict.foreign);
    for (size_t i = 0; i < dict_count(dict); i++)
        list_add(vm, &keys, dict_key(dict, i));
    return keys;
}

struct value dict_pairs(struct vm *vm, struct value dict)
{
    struct value pairs = value_marked(EMPTY(VALUE_LIST), dict.foreign);
    for (size_t i = 0; i < dict_count(dict); i++) {
        struct value pair = value_marked(EMPTY(VALUE_TUPLE), dict.foreign);
        list_add(vm, &pair, dict_key(dict, i));
        list_add(vm, &pair, dict_value(dict, i));
        list_add(vm, &pairs, pair);
    }
    return pairs;
}

bool dict_takes_key(struct value key)
{
    return key.kind != VALUE_LIST && key.kind != VALUE_DICT;
}

/* FNV-1a. Keys that are chosen to collide only use up the vm's steps. */
static size_t hash(struct vm *vm, struct value key)
{
    const double number = value_is_number(key) ? value_real(key) + 0.0 : 0; /* the sum turns -0.0 to 0.0 */
    const bool is_string = key.kind == VALUE_STRING;
    const uint8_t *bytes = is_string ? (const uint8_t *)string_bytes(key) : (const uint8_t *)&number;
    const size_t length = is_string ? key.length : sizeof number;
    uint64_t h = 0xcbf29ce484222325;
    if (vm_spend_bytes(vm, length))
        for (size_t i = 0; i < length; i++)
            h = (h ^ bytes[i]) * 0x100000001b3;
    return h ^ h >> 32;
}

/* The slot of the key's entry, or the free one where it belongs. At most half are ever taken. */
static uint32_t *find_slot(struct vm *vm, struct value dict, struct value key)
{
    const struct block *b = dict.block;
    size_t at = hash(vm, key) % b->n_slots;
    while (b->slots[at] && !value_equal(vm, dict_key(dict, b->slots[at] - 1), key) && !vm->failed)
        at = (at + 1) % b->n_slots;
    return &b->slots[at];
}

/* 1 + the number of the key's entry, or 0. */
static size_t find_entry(struct vm *vm, struct value dict, struct value key)
{
    if (!dict_takes_key(key))
        value_reject(vm, key, "a key");
    if (dict.block->slots)
        return *find_slot(vm, dict, key);
    for (size_t i = 0; i < dict_count(dict); i++)
        if (value_equal(vm, dict_key(dict, i), key))
            return i + 1;
    return 0;
}

bool dict_get(struct vm *vm, struct value dict, struct value key, struct value *found)
{
    const size_t entry = find_entry(vm, dict, key);
    if (entry)
        *found = dict_value(dict, entry - 1);
    return entry > 0;
}

static void index_last_entry(struct vm *vm, struct value dict)
{
    struct block *b = dict.block;
    const size_t count = dict_count(dict);
    size_t first = count - 1;
    if (2 * count > b->n_slots) {
        free(b->slots);
        b->n_slots = 4 * count;
        b->slots = xcalloc(b->n_slots, sizeof *b->slots);
        first = 0;
    }
    for (size_t i = first; i < count; i++)
        *find_slot(vm, dict, dict_key(dict, i)) = (uint32_t)i + 1;
}

void dict_set(struct vm *vm, struct value dict, struct value key, struct value v)
{
    const size_t entry = find_entry(vm, dict, key);
    if (vm->failed)
        return;
    if (entry) {
        struct value *place = &dict.block->items[2 * entry - 1];
        struct block *old = place->block;
        block_retain(v.block);
        *place = v;
        block_release(vm, old);
    } else if (block_reserve_items(vm, dict.block, 2)) {
        append(dict.block, key);
        append(dict.block, v);
        if (dict_count(dict) > MAX_UNHASHED_ENTRIES)
            index_last_entry(vm, dict);
    }
}
