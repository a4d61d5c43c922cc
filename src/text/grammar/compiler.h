/* The inside of the schema compiler.
 *
 * A value must often obey several schemas at once: those of an allOf, a $ref and its siblings, one property
 * in two places. So the unit of work is a *set* of schemas. Multiplying out its anyOfs gives *cases*, in each
 * of which only plain keywords are left, and those merge easily. A set gets its rule's number before it is
 * compiled, which is all that recursion needs.
 *
 * The first failure sticks: it clears `ok`, and later results mean nothing. */
#pragma once

#include "text/grammar/schema.h"

enum { MAX_DISTINCT_DEMANDED = 1000 }; /* keys or unique items: we count that there are so many */

struct schemas {
    const json_t **all;
    size_t count, capacity;
};

struct schema_case {
    struct schemas parts;    /* objects, all of which hold */
    struct schemas excluded; /* from `not` and the other branches of a oneOf: none may hold */
};

struct cases {
    struct schema_case *all;
    size_t count, capacity;
};

struct schema_compiler {
    struct grammar *g;
    struct markup markup;
    int64_t work_left;
    json_t *automata; /* their numbers in the grammar, by their patterns */
    int comma, colon, quote;
    int any_object[FORM_MARKED_VALUE]; /* by form, once made */
    /* For the schema at hand: */
    const json_t *root;
    const char *field;
    bool best_effort, ok;
    struct error *err;
    int proof_depth;
    json_t *rules; /* their numbers, by their sets and forms */
    json_t *made;  /* schemas of our own, kept alive */
    struct pending_set *pending;
    size_t n_pending, pending_capacity;
};

#define FOR_SCHEMAS(schema, set)                                   \
    for (const json_t *(schema), *const *schema##_at = (set)->all; \
         schema##_at && schema##_at < (set)->all + (set)->count && ((schema) = *schema##_at); schema##_at++)

/* compiler.c: failures, work, and places in the schema */

/* `where` is a value inside the schema at hand, which the message names by its path, or NULL for the whole.
 */
void compiler_fail(struct schema_compiler *c, enum error_code code, const json_t *where, const char *format,
                   ...) PRINTF_LIKE(4, 5);
void compiler_cannot(struct schema_compiler *c, const json_t *where, const char *keyword,
                     const char *problem);                   /* unless best_effort */
bool compiler_spend(struct schema_compiler *c, size_t work); /* returns `ok` */
const json_t *compiler_keep(struct schema_compiler *c, json_t *made);
const json_t *compiler_follow(struct schema_compiler *c, const json_t *ref);

/* keywords.c */

bool keywords_check(struct schema_compiler *c, const json_t *schema);
bool keywords_are_simple(const json_t *schema); /* no more than type, enum and const */
bool keywords_only_refer(const json_t *schema); /* a $ref, with nothing but notes beside it */
bool keywords_list_value(struct schema_compiler *c, const json_t *schema,
                         const json_t *value); /* enum and const agree */

/* A bit for each value_type. That of numbers stands for integers, and one more for the other numbers. */
enum { TYPE_FRACTION = 1 << N_VALUE_TYPES, ALL_TYPES = 2 * TYPE_FRACTION - 1 };
unsigned keywords_types(const json_t *schema);
unsigned keywords_hinted_types(const json_t *schema); /* those that its keywords speak of */
enum value_type value_type_of(const json_t *value);
unsigned value_type_bit(const json_t *value);
bool values_equal(const json_t *a, const json_t *b);

/* cases.c */

void schemas_add(struct schemas *set, const json_t *schema); /* skips NULL, true and repeats */
void schemas_free(struct schemas *set);
struct schemas schemas_at(const struct schemas *set, const char *keyword); /* each one's value of it */
int schemas_least(const struct schemas *set, const char *keyword);         /* the tightest minLength, say */
int schemas_most(const struct schemas *set, const char *keyword);

/* The values of one case that get one rule: a constant, or else all that it allows of a type. */
struct variant {
    const struct schema_case *of;
    enum value_type type;
    unsigned type_bits;
    const json_t *constant;
};

struct variants {
    struct variant *all;
    size_t count, capacity;
    struct cases cases;
};

struct variants variants_of(struct schema_compiler *c, const struct schemas *set);
void variants_free(struct variants *variants);

/* exclusion.c */

/* Whether a variant stays, given what its case excludes. If only some of its values could, that is a failure.
 */
bool variant_survives(struct schema_compiler *c, const struct variant *v);

/* scalars.c */

struct pattern_use {
    const char *text;
    size_t length;
    bool negated;
    const json_t *where;
};

/* The rule for the strings of `parts` that also fit the further patterns. */
int rule_for_string(struct schema_compiler *c, const struct schemas *parts, enum string_style style,
                    bool is_distinct, const struct pattern_use *further, size_t n_further);
bool pattern_takes(struct schema_compiler *c, struct pattern_use use, const char *text);
struct number_range range_of(struct schema_compiler *c, const struct schemas *parts, bool is_integer);
bool scalar_fits(struct schema_compiler *c, const struct schemas *parts, const json_t *value);
int rule_for_constant(struct schema_compiler *c, const json_t *value);

/* objects.c, arrays.c and schema.c */

int rule_for_object(struct schema_compiler *c, const struct schemas *parts, enum schema_form form);
struct schemas schemas_of_property(struct schema_compiler *c, const struct schemas *parts, const char *name);
bool object_may_have(const struct schemas *parts, const char *name); /* as we write it */
int rule_for_array(struct schema_compiler *c, const struct schemas *parts);
int rule_for_set(struct schema_compiler *c, struct schemas set, enum schema_form form); /* takes the set */
