/* The values of a template, which behave as Python's do. They are passed by value; vm.h says how long
 * their blocks live.
 *
 * A string or a list is a view of a block, so a slice copies nothing. Adding to a view that ends where
 * its block ends extends the block in place, which no other view can notice. That makes
 * `ns.text = ns.text ~ x` cost the length of x. */
#pragma once

#include "base/json.h"
#include "text/template/vm.h"

enum value_kind {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_GENERATOR, /* what `map` and `select` give: true even if empty, and without a length */
    VALUE_DICT,
    VALUE_NAMESPACE, /* a dict that `set` may change */
    VALUE_LOOP,
    VALUE_FUNCTION,
};

struct node;

struct value {
    enum value_kind kind;
    bool foreign; /* marks what printing makes up: digits, quotes, brackets. Bytes have marks of their own */
    struct block *block; /* may be NULL in an empty string or list; in a float, a wide integer's digits */
    union {
        struct {
            size_t start, length; /* of a view */
        };
        int64_t integer; /* also a bool, and the serial number of a loop */
        double real;
        const char *missing;      /* the name that was undefined, or NULL */
        const struct node *macro; /* NULL if the function is built in */
    };
};

#define UNDEFINED ((struct value){.kind = VALUE_UNDEFINED})
#define NONE ((struct value){.kind = VALUE_NONE})
#define EMPTY(value_kind) ((struct value){.kind = (value_kind)}) /* a string, list, tuple or generator */

/* Fails, and gives a value to return. */
#define value_fail(vm, ...) (vm_fail(vm, __VA_ARGS__), UNDEFINED)

/* value.c */

struct value value_bool(bool truth);
struct value value_int(int64_t integer);
struct value value_float(double real);
struct value value_marked(struct value v, bool foreign); /* sets the flag if `foreign` */
struct value value_from_json(struct vm *vm, const json_t *json, bool foreign);

/* An empty value that has its block already. One that inner statements add to must start so, or its
 * block would be their temporary. Dicts always start so. */
struct value value_new(struct vm *vm, enum value_kind kind);

/* Bytes of a string or items of a list, from `from` up to `to`. */
struct value value_view(struct value v, size_t from, size_t to);

bool value_is_integer(struct value v); /* as in Python, a bool is one */
bool value_is_number(struct value v);
bool value_is_array(struct value v); /* a list or a tuple */
bool value_is_true(struct value v);
double value_real(struct value number);

const char *value_kind_name(struct value v); /* with its article: "a list" */

/* Fails with "WANTED is needed, not KIND", or with the name that is undefined. */
struct value value_reject(struct vm *vm, struct value v, const char *wanted);
struct value value_need_string(struct vm *vm, struct value v);
int64_t value_need_integer(struct vm *vm, struct value v);

/* What a `for` visits, as a list: items, characters or keys. */
struct value value_items(struct vm *vm, struct value v);

enum order { ORDER_LESS = -1, ORDER_EQUAL, ORDER_GREATER, ORDER_NONE /* NaN */ };

bool value_equal(struct vm *vm, struct value a, struct value b);
enum order value_order(struct vm *vm, struct value a, struct value b);

/* containers.c */

struct value list_at(struct value list, size_t i);
void list_add(struct vm *vm, struct value *list, struct value item);
void list_extend(struct vm *vm, struct value *list, struct value more);
struct value list_reversed(struct vm *vm, struct value list);
struct value list_sorted(struct vm *vm, struct value list, struct value keys, bool descending); /* stable */

/* Entries keep the order in which their keys were first set. */
size_t dict_count(struct value dict);
struct value dict_key(struct value dict, size_t i);
struct value dict_value(struct value dict, size_t i);
struct value dict_keys(struct vm *vm, struct value dict);
struct value dict_pairs(struct vm *vm, struct value dict);
bool dict_takes_key(struct value key);
bool dict_get(struct vm *vm, struct value dict, struct value key, struct value *found);
void dict_set(struct vm *vm, struct value dict, struct value key, struct value v);

/* string.c. Offsets count bytes, and indices count characters. */

struct value string_from(struct vm *vm, const char *bytes, size_t length, bool foreign);
const char *string_bytes(struct value s);
bool string_is(struct value v, const char *text);
bool string_foreign_at(struct value s, size_t offset);
bool string_any_foreign(struct vm *vm, struct value s);

void string_add(struct vm *vm, struct value *s, struct value more);
void string_add_bytes(struct vm *vm, struct value *s, const char *bytes, size_t length, bool foreign);
void string_add_text(struct vm *vm, struct value *s, const char *text, bool foreign);

int32_t string_next(struct value s, size_t *offset); /* reads a character, and moves past it */
size_t string_count(struct vm *vm, struct value s);

/* A negative index counts from the end, and one beyond either end gives that end. */
size_t string_offset(struct vm *vm, struct value s, int64_t index);

/* Moves *offset to the next occurrence of `part`, if there is one. */
bool string_find(struct vm *vm, struct value s, struct value part, size_t *offset);

enum sides { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };

/* Strips the characters of `set`, or white space if that is no string. */
struct value string_strip(struct vm *vm, struct value s, struct value set, enum sides sides);
struct value string_reversed(struct vm *vm, struct value s);
struct value string_join(struct vm *vm, struct value list, struct value separator); /* prints each item */
struct value string_indentation(struct vm *vm, struct value width); /* that many spaces, or a string itself */
bool string_to_index(struct value s, int64_t *index);               /* false unless it is all digits */

enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZED,
    CASE_TITLE_METHOD, /* Python starts a word after anything but a letter */
    CASE_TITLE_FILTER, /* Jinja, only after white space, a hyphen or an opening bracket */
};

struct value string_recased(struct vm *vm, struct value s, enum letter_case to);

bool char_is_space(int32_t c); /* to Python */

/* print.c */

struct json_style {
    struct value indent; /* a string, or none for one line */
    struct value comma, colon;
    bool ascii, sort_keys;
};

struct value value_to_string(struct vm *vm, struct value v); /* Python's str() */
struct value value_to_json(struct vm *vm, struct value v, const struct json_style *style);
