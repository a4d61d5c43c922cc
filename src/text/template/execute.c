/* Executes statements. */
#include "text/template/interpreter.h"

struct scope scope_new(struct vm *vm, const struct scope *outer)
{
    return (struct scope){outer, value_new(vm, VALUE_DICT)};
}

enum flow interpreter_capture(struct interpreter *in, const struct scope *scope, const struct node *body,
                              struct value *text)
{
    struct value *outer = in->output;
    *text = value_new(in->vm, VALUE_STRING);
    in->output = text;
    const enum flow flow = interpreter_execute(in, scope, body);
    in->output = outer;
    return flow;
}

void interpreter_assign(struct interpreter *in, const struct scope *scope, const struct node *target,
                        struct value v)
{
    struct vm *vm = in->vm;
    if (target->kind == NODE_VARIABLE) {
        dict_set(vm, scope->variables, target->value, v);
    } else if (target->kind == NODE_ATTRIBUTE) {
        const struct value owner = interpreter_evaluate(in, scope, target->children[0]);
        if (owner.kind == VALUE_NAMESPACE)
            dict_set(vm, owner, target->value, v);
        else
            value_reject(vm, owner, "a namespace");
    } else {
        const struct value items = value_items(vm, v);
        vm_push(vm, items.block); /* `a, b = a` replaces what it unpacks */
        if (items.length != target->n_children)
            vm_fail(vm, "cannot unpack %zu values into %zu names", items.length, target->n_children);
        for (size_t i = 0; i < items.length && !vm->failed; i++)
            interpreter_assign(in, scope, target->children[i], list_at(items, i));
    }
}

static enum flow execute_body(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    enum flow flow = FLOW_ON;
    for (size_t i = 0; i < n->n_children && flow == FLOW_ON; i++)
        flow = interpreter_execute(in, scope, n->children[i]);
    return flow;
}

static enum flow execute_if(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    for (size_t i = 0; i < n->n_children; i += 2)
        if (value_is_true(interpreter_evaluate(in, scope, n->children[i])))
            return interpreter_execute(in, scope, n->children[i + 1]);
    return FLOW_ON;
}

static enum flow execute_set_block(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    const struct scope inner = scope_new(in->vm, scope);
    struct value text;
    const enum flow flow = interpreter_capture(in, &inner, n->children[1], &text);
    if (flow == FLOW_ON)
        interpreter_assign(in, scope, n->children[0], text);
    return flow;
}

static enum flow execute(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    struct vm *vm = in->vm;
    switch (n->kind) {
    case NODE_PRINT:
        string_add(vm, in->output, value_to_string(vm, interpreter_evaluate(in, scope, n->children[0])));
        return FLOW_ON;
    case NODE_IF:
        return execute_if(in, scope, n);
    case NODE_FOR:
        return loop_run(in, scope, n);
    case NODE_SET:
        interpreter_assign(in, scope, n->children[0], interpreter_evaluate(in, scope, n->children[1]));
        return FLOW_ON;
    case NODE_SET_BLOCK:
        return execute_set_block(in, scope, n);
    case NODE_MACRO:
        dict_set(vm, scope->variables, n->value, (struct value){.kind = VALUE_FUNCTION, .macro = n});
        return FLOW_ON;
    case NODE_GENERATION: { /* it marks the assistant's text for training, and prints as it is */
        const struct scope inner = scope_new(vm, scope);
        return interpreter_execute(in, &inner, n->children[0]);
    }
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    default:
        return execute_body(in, scope, n);
    }
}

enum flow interpreter_execute(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    struct vm *vm = in->vm;
    vm->line = n->line;
    if (!vm_enter(vm))
        return FLOW_BREAK;
    const size_t n_temporaries = vm->n_temporaries;
    const enum flow flow = execute(in, scope, n);
    vm_pop_to(vm, n_temporaries);
    vm_leave(vm);
    return flow;
}
