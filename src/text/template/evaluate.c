/* Evaluates expressions. */
#include "text/template/interpreter.h"

/* Returns the scope that has the variable, or NULL. */
static const struct scope *find(struct vm *vm, const struct scope *scope, struct value name,
                                struct value *found)
{
    while (scope && !dict_get(vm, scope->variables, name, found))
        scope = scope->outer;
    return scope;
}

static struct value variable(struct vm *vm, const struct scope *scope, struct value name)
{
    struct value found;
    if (find(vm, scope, name, &found))
        return found;
    if (builtin_find(name, ROLE_FUNCTION))
        return (struct value){.kind = VALUE_FUNCTION};
    return (struct value){.kind = VALUE_UNDEFINED, .missing = string_bytes(name)};
}

/* Evaluates a child, and leaves messages with the line of its parent. */
static struct value operand(struct interpreter *in, const struct scope *scope, const struct node *n, size_t i)
{
    const struct value v = interpreter_evaluate(in, scope, n->children[i]);
    in->vm->line = n->line;
    return v;
}

static struct value operands(struct interpreter *in, const struct scope *scope, const struct node *n,
                             size_t first, enum value_kind kind)
{
    struct value list = EMPTY(kind);
    for (size_t i = first; i < n->n_children; i++)
        list_add(in->vm, &list, operand(in, scope, n, i));
    return list;
}

static struct value dict_literal(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    const struct value dict = value_new(in->vm, VALUE_DICT);
    for (size_t i = 0; i < n->n_children; i += 2) {
        const struct value key = operand(in, scope, n, i);
        dict_set(in->vm, dict, key, operand(in, scope, n, i + 1));
    }
    return dict;
}

static struct value member(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    const struct value subject = operand(in, scope, n, 0);
    const struct value key = n->kind == NODE_ITEM ? operand(in, scope, n, 1) : n->value;
    if (subject.kind == VALUE_LOOP)
        return loop_member(in, subject, key);
    return n->kind == NODE_ITEM ? value_item(in->vm, subject, key) : value_attribute(in->vm, subject, key);
}

static struct value slice(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    struct value parts[4];
    for (size_t i = 0; i < 4; i++)
        parts[i] = operand(in, scope, n, i);
    return value_slice(in->vm, parts[0], parts[1], parts[2], parts[3]);
}

static struct value binary(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    const struct value left = operand(in, scope, n, 0);
    if (n->op == OP_AND || n->op == OP_OR)
        return value_is_true(left) == (n->op == OP_OR) ? left : operand(in, scope, n, 1);
    return value_operate(in->vm, n->op, left, operand(in, scope, n, 1));
}

static struct value comparison(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    struct value left = operand(in, scope, n, 0);
    for (size_t i = 1; i < n->n_children; i++) {
        const struct value right = operand(in, scope, n->children[i], 0);
        if (!value_is_true(value_operate(in->vm, n->children[i]->op, left, right)))
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

static struct value call_builtin(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    struct call c = {.vm = in->vm, .subject = operand(in, scope, n, 0), .names = n->names};
    if (n->kind == NODE_METHOD && !(n->builtin->roles & builtin_method_role(c.subject))) {
        if (c.subject.kind == VALUE_UNDEFINED)
            return value_reject(in->vm, c.subject, "something with methods");
        return value_fail(in->vm, "%s has no method '%s'", value_kind_name(c.subject), n->builtin->name);
    }
    c.values = operands(in, scope, n, 1, VALUE_LIST);
    return builtin_call(n->builtin, c);
}

static void bind_arguments(struct vm *vm, const struct node *macro, struct value names, struct value values,
                           struct value variables)
{
    for (size_t i = 0; i < values.length && !vm->failed; i++) {
        struct value name = list_at(names, i);
        if (name.kind == VALUE_NONE && i < macro->names.length)
            name = list_at(macro->names, i);
        dict_set(vm, variables, name, list_at(values, i));
        if (dict_count(variables) <= i || value_is_true(value_operate(vm, OP_NOT_IN, name, macro->names)))
            vm_fail(vm, "the macro '%s' has no parameter for argument %zu", string_bytes(macro->value),
                    i + 1);
    }
}

/* A macro sees the variables around its definition, and not those of its caller. */
static struct value call_macro(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    struct vm *vm = in->vm;
    struct value callee = {.kind = VALUE_UNDEFINED, .missing = string_bytes(n->value)};
    const struct scope *home = find(vm, scope, n->value, &callee);
    if (callee.kind != VALUE_FUNCTION || !callee.macro)
        return value_reject(vm, callee, "a macro");
    const struct node *macro = callee.macro;
    const struct scope inner = scope_new(vm, home);
    bind_arguments(vm, macro, n->names, operands(in, scope, n, 1, VALUE_LIST), inner.variables);
    for (size_t i = 0; i < macro->names.length; i++)
        if (!dict_get(vm, inner.variables, list_at(macro->names, i), &UNDEFINED))
            dict_set(vm, inner.variables, list_at(macro->names, i), operand(in, &inner, macro, i));
    struct value text;
    interpreter_capture(in, &inner, macro->children[macro->n_children - 1], &text);
    return text;
}

static struct value evaluate(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    switch (n->kind) {
    case NODE_VARIABLE:
        return variable(in->vm, scope, n->value);
    case NODE_LIST:
        return operands(in, scope, n, 0, VALUE_LIST);
    case NODE_TUPLE:
        return operands(in, scope, n, 0, VALUE_TUPLE);
    case NODE_DICT:
        return dict_literal(in, scope, n);
    case NODE_ATTRIBUTE:
    case NODE_ITEM:
        return member(in, scope, n);
    case NODE_SLICE:
        return slice(in, scope, n);
    case NODE_NOT:
        return value_bool(!value_is_true(operand(in, scope, n, 0)));
    case NODE_NEGATE:
        return value_negate(in->vm, operand(in, scope, n, 0));
    case NODE_BINARY:
        return binary(in, scope, n);
    case NODE_COMPARISON:
        return comparison(in, scope, n);
    case NODE_CONDITIONAL:
        return operand(in, scope, n, value_is_true(operand(in, scope, n, 1)) ? 0 : 2);
    case NODE_APPLY:
    case NODE_METHOD:
    case NODE_CALL:
        return n->builtin ? call_builtin(in, scope, n) : call_macro(in, scope, n);
    default:
        return n->value;
    }
}

struct value interpreter_evaluate(struct interpreter *in, const struct scope *scope, const struct node *n)
{
    in->vm->line = n->line;
    if (!vm_enter(in->vm))
        return UNDEFINED;
    const struct value v = evaluate(in, scope, n);
    vm_leave(in->vm);
    return v;
}
