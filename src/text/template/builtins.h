/* Filters, tests, methods and global functions. Each is a row of a table, which the parser searches in
 * order to refuse the rest. */
#pragma once

#include "text/template/value.h"

enum { MAX_PARAMETERS = 4 };

enum role {
    ROLE_FILTER = 1,
    ROLE_TEST = 2,
    ROLE_FUNCTION = 4,
    ROLE_STRING_METHOD = 8,
    ROLE_DICT_METHOD = 16,
};

struct call {
    struct vm *vm;
    struct value subject; /* what stands left of `|`, `is` or `.` */
    struct value values;  /* the arguments as written, in a list */
    struct value names;   /* for each of them, its keyword or none */

    /* Filled by builtin_call. */
    struct value args[MAX_PARAMETERS]; /* in the order of the parameters; none if left out */
    bool given[MAX_PARAMETERS];
    int variant;
};

struct builtin {
    const char *name; /* NULL ends a table */
    struct value (*run)(const struct call *c);
    unsigned roles;
    int variant; /* tells apart the rows that share a function */
    const char *parameters[MAX_PARAMETERS];
    int n_required;
    bool variadic; /* takes further arguments, which it reads from `values` and `names` */
};

extern const struct builtin string_builtins[], sequence_builtins[], general_builtins[], test_builtins[];

/* NULL unless `name` is the name of a row with one of these roles. */
const struct builtin *builtin_find(struct value name, unsigned roles);

/* The same for a filter or a test, but failing if there is none. */
const struct builtin *builtin_require(struct vm *vm, struct value name, enum role role);

unsigned builtin_method_role(struct value subject); /* 0 if it has no methods */

/* Fails unless arguments with these names fit the parameters. */
bool builtin_check(struct vm *vm, const struct builtin *b, struct value names);

struct value builtin_call(const struct builtin *b, struct call c);

/* For filters such as `select`, which take the name of a test or a filter and then its arguments: the
 * position and the role of that name. Returns false for other rows. */
bool builtin_delegates(const struct builtin *b, size_t *position, enum role *role);
