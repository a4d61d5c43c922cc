/* Runs the tree of a template.
 *
 * Each pass through a loop, each macro call and each captured block has a scope of its own, which is why
 * templates need namespaces; `if` has none. */
#pragma once

#include "text/template/syntax.h"

struct scope {
    const struct scope *outer;
    struct value variables; /* a dict */
};

struct loop;

struct interpreter {
    struct vm *vm;
    struct value *output;
    struct loop *loop; /* the innermost that is running */
    int64_t n_loops;   /* that have started */
};

/* How a statement ends. */
enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

/* evaluate.c */

struct value interpreter_evaluate(struct interpreter *in, const struct scope *scope, const struct node *n);

/* execute.c */

struct scope scope_new(struct vm *vm, const struct scope *outer);
enum flow interpreter_execute(struct interpreter *in, const struct scope *scope, const struct node *n);

/* Executes `body`, and sets *text to what it prints. */
enum flow interpreter_capture(struct interpreter *in, const struct scope *scope, const struct node *body,
                              struct value *text);
void interpreter_assign(struct interpreter *in, const struct scope *scope, const struct node *target,
                        struct value v);

/* loop.c */

enum flow loop_run(struct interpreter *in, const struct scope *scope, const struct node *n);
struct value loop_member(struct interpreter *in, struct value value, struct value name);
