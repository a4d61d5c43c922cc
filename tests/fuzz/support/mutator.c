/* Changes one section of an input. A changed byte nearly always spoils JSON, so a section that holds some is
 * mostly changed as a tree: a value is replaced, removed or repeated, or an object gains a member.
 *
 * libFuzzer learns words from comparisons, but it cannot see a lookup in a hash table. So the keys that the
 * product looks for in vain are noted here, under the first key of the object that lacked them. */
#include <string.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/random.h"
#include "base/utf8.h"
#include "input.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t length, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t length, size_t most, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t length, const uint8_t *other,
                                 size_t other_length, uint8_t *out, size_t most, unsigned seed);

enum { N_KINDS = 256, N_KEYS = 64, GROWTH_BYTES = 64, MAX_PLACES = 1024 };

/* The last row is for objects of any kind. */
static char wanted[N_KINDS + 1][N_KEYS][40];

static size_t kind_of(const json_t *object)
{
    const char *first = json_object_iter_key(json_object_iter((json_t *)object));
    return first ? checksum(first, strlen(first), 0) % N_KINDS : N_KINDS;
}

/* Takes the place of Jansson's. */
json_t *json_object_get(const json_t *object, const char *key)
{
    static size_t n_misses;
    const size_t length = key ? strlen(key) : 0;
    json_t *value = json_object_getn(object, key, length);
    if (!value && length && length < sizeof wanted[0][0] && json_is_object(object)) {
        const size_t slot = (checksum(key, length, 0) + n_misses++ / 4096) % N_KEYS;
        memcpy(wanted[kind_of(object)][slot], key, length + 1);
        memcpy(wanted[N_KINDS][slot], key, length + 1);
    }
    return value;
}

/* Values, each with what holds it. */
struct places {
    struct place {
        json_t *parent, *value;
        const char *key; /* or else, in an array: */
        size_t index;
    } all[MAX_PLACES];
    size_t count;
};

static void list_places(struct places *p, json_t *parent)
{
    const char *key;
    json_t *value;
    for (size_t i = 0; i < json_array_size(parent) && p->count < MAX_PLACES; i++) {
        p->all[p->count++] = (struct place){parent, json_array_get(parent, i), .index = i};
        list_places(p, json_array_get(parent, i));
    }
    json_object_foreach (parent, key, value) {
        if (p->count < MAX_PLACES)
            p->all[p->count++] = (struct place){parent, value, .key = key};
        list_places(p, value);
    }
}

static struct place any_place(struct random *r, json_t *box)
{
    static struct places p;
    p.count = 0;
    list_places(&p, box);
    return p.all[random_below(r, (int)p.count)];
}

/* Takes over the value. */
static void put(struct place p, json_t *value)
{
    if (p.key)
        json_object_set_new(p.parent, p.key, value);
    else
        json_array_set_new(p.parent, p.index, value);
}

static struct buffer mutated_bytes(const char *data, size_t length)
{
    struct buffer b = {.data = xmalloc(length + GROWTH_BYTES), .capacity = length + GROWTH_BYTES};
    memcpy(b.data, data, length);
    b.length = LLVMFuzzerMutate((uint8_t *)b.data, length, b.capacity);
    return b;
}

static json_t *mutated_string(const char *text, size_t length)
{
    struct buffer bytes = mutated_bytes(text, length), repaired = {0};
    utf8_add_repaired(&repaired, bytes.data, bytes.length, false);
    json_t *string = json_text(&repaired);
    buffer_free(&bytes);
    buffer_free(&repaired);
    return string;
}

static json_t *any_number(struct random *r)
{
    static const double reals[] = {0.5,  -0.0, 0.1,   1e-9,   2.5,    4.0,  1e15,
                                   1e19, 1e39, 1e308, -1e308, 5e-324, 2e301};
    const int kind = random_below(r, 8);
    if (kind == 0)
        return json_real(reals[random_below(r, COUNT_OF(reals))]);
    const uint64_t edge = ((uint64_t)1 << random_below(r, kind < 3 ? 64 : 16)) + random_below(r, 3) - 1;
    return json_integer(kind > 4 ? random_below(r, 10) - 1 : (json_int_t)(kind == 1 ? 0 - edge : edge));
}

/* The values that each key has had, in any input. */
static json_t *memory;

static void remember(struct random *r, struct place p)
{
    enum { MAX_KEYS = 2048, MAX_VALUES = 8 };
    if (!memory)
        memory = json_object();
    json_t *values = p.key ? json_object_getn(memory, p.key, strlen(p.key)) : NULL;
    if (!values && p.key && json_object_size(memory) < MAX_KEYS)
        json_object_set_new(memory, p.key, values = json_array());
    if (json_array_size(values) == MAX_VALUES)
        json_array_remove(values, (size_t)random_below(r, MAX_VALUES));
    json_array_append_new(values, json_deep_copy(p.value));
}

static json_t *any_value(struct random *r, json_t *box, const char *key)
{
    const json_t *known = key ? json_object_getn(memory, key, strlen(key)) : NULL;
    if (known && random_below(r, 3))
        return json_deep_copy(json_array_get(known, (size_t)random_below(r, (int)json_array_size(known))));
    switch (random_below(r, 8)) {
    case 0:
        return random_below(r, 4) ? json_boolean(random_below(r, 2)) : json_null();
    case 1:
        return random_below(r, 2) ? json_object() : json_array();
    case 2:
        return mutated_string("", 0);
    case 3:
    case 4:
        return any_number(r);
    case 5:
        return json_pack("[o]", json_deep_copy(any_place(r, box).value));
    default:
        return json_deep_copy(any_place(r, box).value);
    }
}

static void add_member(struct random *r, json_t *box, json_t *object)
{
    const size_t kind = random_below(r, 8) ? kind_of(object) : N_KINDS;
    const char *key = "";
    for (int tries = 0; !*key && tries < N_KEYS; tries++)
        key = wanted[kind][random_below(r, N_KEYS)];
    json_t *name = *key && random_below(r, 8) ? json_string(key) : mutated_string(key, strlen(key));
    key = json_string_value(name);
    json_object_set_new(object, key, any_value(r, box, key));
    json_decref(name);
}

/* `box` is an array that holds the root, so that the root has a place too. */
static void mutate_tree(struct random *r, json_t *box)
{
    remember(r, any_place(r, box));
    const struct place p = any_place(r, box);
    const int choice = p.parent == box ? 7 : random_below(r, 8);
    if (choice == 0 && p.key)
        json_object_del(p.parent, p.key);
    else if (choice == 0)
        json_array_remove(p.parent, p.index);
    else if (choice == 1)
        put(p, any_value(r, box, p.key));
    else if (choice < 4 && p.key)
        add_member(r, box, p.parent);
    else if (choice < 4)
        json_array_insert_new(p.parent, (size_t)random_below(r, (int)p.index + 2), json_deep_copy(p.value));
    else if (json_is_object(p.value))
        add_member(r, box, p.value);
    else if (json_is_array(p.value))
        json_array_append_new(p.value, any_value(r, box, NULL));
    else if (json_is_string(p.value) && choice > 4)
        put(p, mutated_string(json_string_value(p.value), json_string_length(p.value)));
    else
        put(p, json_is_number(p.value) ? any_number(r) : any_value(r, box, p.key));
}

/* NULL unless the section is an object or an array. */
static json_t *box_of(const struct section *s)
{
    json_t *root = json_loadb(s->data, s->length, JSON_ALLOW_NUL, NULL);
    return root ? json_pack("[o]", root) : NULL;
}

static void unbox(struct section *s, const json_t *box)
{
    char *text = json_dumps(json_array_get(box, 0), JSON_COMPACT | JSON_ENCODE_ANY);
    char *exponent = text ? strstr(text, "e301") : NULL;
    if (exponent) /* which makes one of any_number's too wide for Jansson, but not for our reader */
        exponent[1] = '4';
    if (text)
        section_set(s, text, strlen(text));
    free(text);
}

/* Long ones more often. */
static struct section *any_section(struct random *r, struct input *in)
{
    struct section *a = &in->sections[random_below(r, (int)in->count)];
    struct section *b = &in->sections[random_below(r, (int)in->count)];
    return a->length > b->length ? a : b;
}

/* Frees the input. Returns 0, and writes nothing, if it does not fit. */
static size_t hand_back(struct input *in, uint8_t *out, size_t most)
{
    struct buffer all = {0};
    input_write(in, &all);
    const size_t length = all.length <= most ? all.length : 0;
    memcpy(out, buffer_text(&all), length);
    buffer_free(&all);
    input_free(in);
    return length;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t length, size_t most, unsigned seed)
{
    struct random r = {seed};
    if (random_below(&r, 16) == 0) /* which reaches the headings too */
        return LLVMFuzzerMutate(data, length, most);
    struct input in;
    input_read(&in, (const char *)data, length);
    struct section *s = any_section(&r, &in);
    json_t *box = random_below(&r, 12) ? box_of(s) : NULL;
    if (box) {
        mutate_tree(&r, box);
        unbox(s, box);
    } else {
        struct buffer bytes = mutated_bytes(s->data, s->length);
        section_set(s, bytes.data, bytes.length);
        buffer_free(&bytes);
    }
    json_decref(box);
    const size_t new_length = hand_back(&in, data, most);
    return new_length ? new_length : LLVMFuzzerMutate(data, length, most);
}

static void splice(struct random *r, struct section *s, const struct section *donor)
{
    const size_t at = (size_t)random_below(r, (int)s->length + 1);
    const size_t from = (size_t)random_below(r, (int)donor->length + 1);
    struct buffer all = {0};
    buffer_add(&all, s->data, at);
    buffer_add(&all, donor->data + from, (size_t)random_below(r, (int)(donor->length - from) + 1));
    buffer_add(&all, s->data + at, s->length - at);
    section_set(s, all.data, all.length);
    buffer_free(&all);
}

static void graft(struct random *r, json_t *box, json_t *donor_box)
{
    const struct place to = any_place(r, box), from = any_place(r, donor_box);
    if (to.key && from.key)
        json_object_set(to.parent, from.key, from.value);
    else
        put(to, json_incref(from.value));
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t length, const uint8_t *other,
                                 size_t other_length, uint8_t *out, size_t most, unsigned seed)
{
    struct random r = {seed};
    struct input in, donors;
    input_read(&in, (const char *)data, length);
    input_read(&donors, (const char *)other, other_length);
    struct section *s = any_section(&r, &in);
    const struct section *donor = input_find(&donors, s->name);
    json_t *box = box_of(s), *donor_box = box ? box_of(donor) : NULL;
    if (donor->length && random_below(&r, 4) == 0) {
        section_set(s, donor->data, donor->length);
    } else if (donor_box) {
        graft(&r, box, donor_box);
        unbox(s, box);
    } else {
        splice(&r, s, donor);
    }
    json_decref(box);
    json_decref(donor_box);
    input_free(&donors);
    return hand_back(&in, out, most);
}
