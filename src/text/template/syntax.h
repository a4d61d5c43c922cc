/* The tree of a compiled template. */
#pragma once

#include "text/template/builtins.h"
#include "text/template/operators.h"

/* Beside each kind: its `value`, if it has one, and its [children]. */
enum node_kind {
    NODE_CONSTANT,    /* the constant */
    NODE_VARIABLE,    /* name */
    NODE_LIST,        /* [item...] */
    NODE_TUPLE,       /* [item...] */
    NODE_DICT,        /* [key, value, key, value...] */
    NODE_ATTRIBUTE,   /* name [subject] */
    NODE_ITEM,        /* [subject, key] */
    NODE_SLICE,       /* [subject, start, stop, step] */
    NODE_NOT,         /* [operand] */
    NODE_NEGATE,      /* [operand] */
    NODE_BINARY,      /* [left, right], with `op` */
    NODE_COMPARISON,  /* [first, link...], as in a < b <= c */
    NODE_LINK,        /* [right], with `op` */
    NODE_CONDITIONAL, /* [if true, condition, if false] */
    NODE_APPLY,       /* [subject, argument...], with `builtin`: a filter or a test */
    NODE_METHOD,      /* [subject, argument...], with `builtin` */
    NODE_CALL,        /* name [variable, argument...], with `builtin` unless it is a macro */

    NODE_BODY,       /* [statement...] */
    NODE_PRINT,      /* [expression] */
    NODE_IF,         /* [condition, body, condition, body...]; the condition of `else` is true */
    NODE_FOR,        /* [target, items, condition, body, else body] */
    NODE_SET,        /* [target, expression] */
    NODE_SET_BLOCK,  /* [target, body] */
    NODE_MACRO,      /* name [default..., body]; a parameter without one has an undefined constant */
    NODE_GENERATION, /* [body] */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct node {
    enum node_kind kind;
    enum operation op;
    int line;
    int height; /* the parser bounds it, so that whatever compiles can be evaluated */
    struct value value;
    struct value names; /* a list: each argument's keyword or none, or a macro's parameters */
    const struct builtin *builtin;
    struct node **children;
    size_t n_children, capacity;
    struct node *older; /* chains all nodes of a template */
};

/* Returns the template's body. Its constants live in `vm`. After any outcome, *nodes is what nodes_free
 * takes. */
const struct node *syntax_parse(struct vm *vm, const char *source, size_t length, struct node **nodes);
void nodes_free(struct node *nodes);
