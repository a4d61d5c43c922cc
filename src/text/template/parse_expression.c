/* Expressions, by recursive descent. From loosest to tightest, they bind as
 *
 *     if else,  or,  and,  not,  comparisons,  + -,  ~,  * / // %,  **,  | is,  sign,  . [] ()
 *
 * so `a + b | trim` trims b alone, and `-a | abs` is never negative. */
#include "text/template/parser.h"

static struct node *parse_items(struct parser *p, struct node *n, const char *closer)
{
    while (parser_more_items(p, n->n_children, closer)) {
        node_add(p, n, parse_expression(p));
        if (n->kind == NODE_DICT) {
            parser_expect(p, ":");
            node_add(p, n, parse_expression(p));
        }
    }
    return n;
}

static struct node *parse_parentheses(struct parser *p)
{
    struct node *n = parser_at(p, ")") ? node_new(p, NODE_TUPLE, NULL) : parse_tuple(p, parse_expression);
    parser_expect(p, ")");
    return n;
}

/* Jinja gives these names a meaning in a macro that has no such parameter. */
static bool is_special_in_macro(struct parser *p, struct value name)
{
    return (string_is(name, "varargs") || string_is(name, "kwargs") || string_is(name, "caller")) &&
           value_is_true(value_operate(p->vm, OP_NOT_IN, name, p->macro->names));
}

struct node *parse_variable(struct parser *p)
{
    const struct value name = parser_expect_name(p);
    if (p->macro && is_special_in_macro(p, name))
        parser_refuse(p, "a macro's", name);
    struct node *n = node_new(p, NODE_VARIABLE, NULL);
    n->value = name;
    return n;
}

static struct node *parse_primary(struct parser *p)
{
    if (parser_accept(p, "true") || parser_accept(p, "True"))
        return node_constant(p, value_bool(true));
    if (parser_accept(p, "false") || parser_accept(p, "False"))
        return node_constant(p, value_bool(false));
    if (parser_accept(p, "none") || parser_accept(p, "None"))
        return node_constant(p, NONE);
    if (parser_accept(p, "("))
        return parse_parentheses(p);
    if (parser_accept(p, "["))
        return parse_items(p, node_new(p, NODE_LIST, NULL), "]");
    if (parser_accept(p, "{"))
        return parse_items(p, node_new(p, NODE_DICT, NULL), "}");
    if (p->token.kind == TOKEN_NAME)
        return parse_variable(p);
    if (p->token.kind == TOKEN_NUMBER)
        return node_constant(p, parser_take(p));
    if (p->token.kind != TOKEN_STRING)
        parser_unexpected(p, "an expression");
    struct value text = EMPTY(VALUE_STRING);
    while (p->token.kind == TOKEN_STRING)
        string_add(p->vm, &text, parser_take(p));
    return node_constant(p, text);
}

static void add_argument(struct parser *p, struct node *call, struct value name, struct node *argument)
{
    list_add(p->vm, &call->names, name);
    node_add(p, call, argument);
}

/* After the opening bracket. */
static void parse_arguments(struct parser *p, struct node *call)
{
    struct value name = NONE;
    while (parser_more_items(p, call->names.length, ")")) {
        if (parser_at(p, "*") || parser_at(p, "**"))
            parser_refuse(p, "unpacking arguments with", p->token.value);
        if (p->token.kind == TOKEN_NAME && token_is(p->next, "=")) {
            name = parser_take(p);
            parser_take(p);
        } else if (name.kind != VALUE_NONE) {
            parser_fail(p, "an argument without a name follows one with a name");
        }
        add_argument(p, call, name, parse_expression(p));
    }
}

/* Also checks the test in select("odd") and the filter in map("trim"), if a constant names it. */
static void check_arguments(struct parser *p, const struct node *call)
{
    size_t at;
    enum role role;
    if (p->vm->failed || !builtin_check(p->vm, call->builtin, call->names) ||
        !builtin_delegates(call->builtin, &at, &role) || at >= call->names.length)
        return;
    const struct node *name = call->children[1 + at];
    if (name->kind != NODE_CONSTANT || list_at(call->names, at).kind != VALUE_NONE)
        return;
    const struct builtin *inner = builtin_require(p->vm, name->value, role);
    if (inner)
        builtin_check(p->vm, inner, value_view(call->names, at + 1, call->names.length));
}

static struct node *parse_call(struct parser *p, struct node *callee)
{
    const bool is_method = callee->kind == NODE_ATTRIBUTE;
    struct node *call =
        is_method ? node_new(p, NODE_METHOD, callee->children[0]) : node_new(p, NODE_CALL, callee);
    call->value = callee->value;
    if (is_method) {
        call->builtin = builtin_find(callee->value, ROLE_STRING_METHOD | ROLE_DICT_METHOD);
        if (!call->builtin)
            parser_refuse(p, "the method", callee->value);
    } else if (callee->kind != NODE_VARIABLE) {
        parser_refuse(p, "calling the result of an expression", NONE);
    }
    parse_arguments(p, call);
    if (call->builtin)
        check_arguments(p, call);
    return call;
}

static struct node *parse_bound(struct parser *p)
{
    return parser_at(p, ":") || parser_at(p, "]") ? node_constant(p, NONE) : parse_expression(p);
}

static struct node *parse_subscript(struct parser *p, struct node *subject)
{
    struct node *n = node_new(p, NODE_ITEM, subject);
    node_add(p, n, parser_at(p, ":") ? node_constant(p, NONE) : parse_expression(p));
    if (parser_accept(p, ":")) {
        n->kind = NODE_SLICE;
        node_add(p, n, parse_bound(p));
        node_add(p, n, parser_accept(p, ":") ? parse_bound(p) : node_constant(p, NONE));
    }
    parser_expect(p, "]");
    return n;
}

static struct node *parse_dot(struct parser *p, struct node *subject)
{
    struct node *n = node_new(p, p->token.kind == TOKEN_NUMBER ? NODE_ITEM : NODE_ATTRIBUTE, subject);
    if (n->kind == NODE_ITEM)
        node_add(p, n, node_constant(p, parser_take(p)));
    else
        n->value = parser_expect_name(p);
    return n;
}

static struct node *parse_postfix(struct parser *p, struct node *n)
{
    for (;;) {
        if (parser_accept(p, "."))
            n = parse_dot(p, n);
        else if (parser_accept(p, "["))
            n = parse_subscript(p, n);
        else if (parser_accept(p, "("))
            n = parse_call(p, n);
        else
            return n;
    }
}

static struct node *parse_signed(struct parser *p)
{
    const bool minus = parser_accept(p, "-");
    if (!minus && !parser_accept(p, "+"))
        return parse_postfix(p, parse_primary(p));
    parser_enter(p);
    struct node *negated = node_new(p, NODE_NEGATE, parse_signed(p));
    parser_leave(p);
    return minus ? negated : node_new(p, NODE_NEGATE, negated);
}

/* A test may take one argument without brackets, as in `x is divisibleby 3`. */
static bool at_bare_argument(const struct parser *p)
{
    if (p->token.kind == TOKEN_NAME)
        return !parser_at(p, "else") && !parser_at(p, "or") && !parser_at(p, "and");
    return p->token.kind == TOKEN_STRING || p->token.kind == TOKEN_NUMBER || parser_at(p, "[") ||
           parser_at(p, "{");
}

static struct node *parse_application(struct parser *p, struct node *subject, enum role role)
{
    struct node *call = node_new(p, NODE_APPLY, subject);
    call->builtin = builtin_require(p->vm, parser_expect_name(p), role);
    if (parser_accept(p, "("))
        parse_arguments(p, call);
    else if (role == ROLE_TEST && at_bare_argument(p))
        add_argument(p, call, NONE, parse_postfix(p, parse_primary(p)));
    if (call->builtin)
        check_arguments(p, call);
    return call;
}

static struct node *parse_filtered(struct parser *p)
{
    struct node *n = parse_signed(p);
    for (;;) {
        if (parser_accept(p, "|")) {
            n = parse_application(p, n, ROLE_FILTER);
        } else if (parser_accept(p, "is")) {
            const bool negated = parser_accept(p, "not");
            n = parse_application(p, n, ROLE_TEST);
            n = negated ? node_new(p, NODE_NOT, n) : n;
        } else {
            return n;
        }
    }
}

/* Takes an operator from `first` to `last`, if one is next, and returns a node for it. */
static struct node *accept_operator(struct parser *p, enum operation first, enum operation last)
{
    for (enum operation op = first; op <= last; op++) {
        if (parser_accept(p, operation_symbols[op])) {
            struct node *n = node_new(p, NODE_BINARY, NULL);
            n->op = op;
            return n;
        }
    }
    return NULL;
}

/* In Jinja all of these group from the left, even `**`. */
static struct node *parse_binary(struct parser *p, enum operation first, enum operation last,
                                 struct node *(*parse_operand)(struct parser *))
{
    struct node *left = parse_operand(p);
    for (struct node *n; (n = accept_operator(p, first, last)); left = n) {
        if (n->op == OP_MODULO && left->kind == NODE_CONSTANT && left->value.kind == VALUE_STRING)
            parser_refuse(p, "formatting a string with '%'", NONE);
        node_add(p, n, left);
        node_add(p, n, parse_operand(p));
    }
    return left;
}

static struct node *parse_power(struct parser *p)
{
    return parse_binary(p, OP_POWER, OP_POWER, parse_filtered);
}

static struct node *parse_product(struct parser *p)
{
    return parse_binary(p, OP_MULTIPLY, OP_MODULO, parse_power);
}

static struct node *parse_concatenation(struct parser *p)
{
    return parse_binary(p, OP_CONCAT, OP_CONCAT, parse_product);
}

static struct node *parse_sum(struct parser *p)
{
    return parse_binary(p, OP_ADD, OP_SUBTRACT, parse_concatenation);
}

static struct node *parse_comparison(struct parser *p)
{
    struct node *first = parse_sum(p), *chain = NULL;
    for (struct node *link; (link = accept_operator(p, OP_EQUAL, OP_NOT_IN));) {
        if (link->op == OP_NOT_IN)
            parser_expect(p, "in");
        if (!chain)
            chain = node_new(p, NODE_COMPARISON, first);
        link->kind = NODE_LINK;
        node_add(p, link, parse_sum(p));
        node_add(p, chain, link);
    }
    return chain ? chain : first;
}

static struct node *parse_negation(struct parser *p)
{
    if (!parser_accept(p, "not"))
        return parse_comparison(p);
    parser_enter(p);
    struct node *n = node_new(p, NODE_NOT, parse_negation(p));
    parser_leave(p);
    return n;
}

static struct node *parse_conjunction(struct parser *p)
{
    return parse_binary(p, OP_AND, OP_AND, parse_negation);
}

struct node *parse_disjunction(struct parser *p)
{
    return parse_binary(p, OP_OR, OP_OR, parse_conjunction);
}

struct node *parse_expression(struct parser *p)
{
    parser_enter(p);
    struct node *n = parse_disjunction(p);
    while (parser_accept(p, "if")) {
        n = node_new(p, NODE_CONDITIONAL, n);
        node_add(p, n, parse_disjunction(p));
        node_add(p, n, parser_accept(p, "else") ? parse_expression(p) : node_constant(p, UNDEFINED));
    }
    parser_leave(p);
    return n;
}

struct node *parse_tuple(struct parser *p, struct node *(*parse_item)(struct parser *))
{
    struct node *first = parse_item(p);
    if (!parser_at(p, ","))
        return first;
    struct node *tuple = node_new(p, NODE_TUPLE, first);
    while (parser_accept(p, ",") && !parser_at(p, ")") && !parser_at(p, "}}") && !parser_at(p, "%}"))
        node_add(p, tuple, parse_item(p));
    return tuple;
}
