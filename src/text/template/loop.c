/* `for`, and the variable `loop`.
 *
 * The condition of `for x in items if condition` may read a namespace that the body changes. So, as in
 * Jinja, an item is tried only when the loop gets to it, or when `loop.last` or the like looks ahead. */
#include "text/template/interpreter.h"

enum { TARGET, ITEMS, CONDITION, BODY, ELSE_BODY }; /* children of NODE_FOR */

struct loop {
    struct loop *outer;
    int64_t serial; /* values refer to the loop by this, since they may outlive it */
    const struct node *node;
    const struct scope *scope; /* around the loop */
    struct value untried, accepted;
    size_t index; /* in `accepted` */
};

/* Whether the loop has an item at `index`. */
static bool reaches(struct interpreter *in, struct loop *loop, size_t index)
{
    struct vm *vm = in->vm;
    while (loop->accepted.length <= index && loop->untried.length > 0 && !vm->failed) {
        const size_t n_temporaries = vm->n_temporaries;
        const struct value item = list_at(loop->untried, 0);
        loop->untried = value_view(loop->untried, 1, loop->untried.length);
        const struct scope trial = scope_new(vm, loop->scope);
        interpreter_assign(in, &trial, loop->node->children[TARGET], item);
        if (value_is_true(interpreter_evaluate(in, &trial, loop->node->children[CONDITION])))
            list_add(vm, &loop->accepted, item);
        vm_pop_to(vm, n_temporaries);
    }
    return index < loop->accepted.length;
}

static int64_t total(struct interpreter *in, struct loop *loop)
{
    reaches(in, loop, SIZE_MAX);
    return (int64_t)loop->accepted.length;
}

struct value loop_member(struct interpreter *in, struct value value, struct value name)
{
    struct loop *loop = in->loop;
    while (loop && loop->serial != value.integer)
        loop = loop->outer;
    if (!loop)
        return value_fail(in->vm, "'loop' is used after its loop has ended");
    const size_t i = loop->index;
    if (string_is(name, "index0") || string_is(name, "index"))
        return value_int((int64_t)i + string_is(name, "index"));
    if (string_is(name, "first"))
        return value_bool(i == 0);
    if (string_is(name, "last"))
        return value_bool(!reaches(in, loop, i + 1));
    if (string_is(name, "length"))
        return value_int(total(in, loop));
    if (string_is(name, "revindex0") || string_is(name, "revindex"))
        return value_int(total(in, loop) - (int64_t)i - string_is(name, "revindex0"));
    if (string_is(name, "previtem") && i > 0)
        return list_at(loop->accepted, i - 1);
    if (string_is(name, "nextitem") && reaches(in, loop, i + 1))
        return list_at(loop->accepted, i + 1);
    if (string_is(name, "depth0") || string_is(name, "depth"))
        return value_int(string_is(name, "depth"));
    return UNDEFINED;
}

static enum flow run_pass(struct interpreter *in, const struct loop *loop, struct value loop_name)
{
    struct vm *vm = in->vm;
    const size_t n_temporaries = vm->n_temporaries;
    const struct scope pass = scope_new(vm, loop->scope);
    vm->line = loop->node->line;
    interpreter_assign(in, &pass, loop->node->children[TARGET], list_at(loop->accepted, loop->index));
    dict_set(vm, pass.variables, loop_name, (struct value){.kind = VALUE_LOOP, .integer = loop->serial});
    const enum flow flow = interpreter_execute(in, &pass, loop->node->children[BODY]);
    vm_pop_to(vm, n_temporaries);
    return flow;
}

enum flow loop_run(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    struct vm *vm = in->vm;
    const struct value items = value_items(vm, interpreter_evaluate(in, scope, n->children[ITEMS]));
    const struct node *condition = n->children[CONDITION];
    const bool takes_all = condition->kind == NODE_CONSTANT && value_is_true(condition->value);
    struct loop loop = {
        .outer = in->loop,
        .serial = ++in->n_loops,
        .node = n,
        .scope = scope,
        .untried = takes_all ? EMPTY(VALUE_LIST) : items,
        .accepted = takes_all ? items : value_new(vm, VALUE_LIST),
    };
    const struct value loop_name = string_from(vm, "loop", 4, false);
    bool finished_a_pass = false; /* Jinja runs `else` also if `break` or `continue` cut every pass short */
    in->loop = &loop;
    for (enum flow flow = FLOW_ON; flow != FLOW_BREAK && reaches(in, &loop, loop.index); loop.index++) {
        flow = run_pass(in, &loop, loop_name);
        finished_a_pass |= flow == FLOW_ON;
    }
    in->loop = loop.outer;
    if (finished_a_pass)
        return FLOW_ON;
    const struct scope otherwise = scope_new(vm, scope);
    return interpreter_execute(in, &otherwise, n->children[ELSE_BODY]);
}
