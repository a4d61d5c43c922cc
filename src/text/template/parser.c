#include "text/template/parser.h"

#include <stdio.h>

#include "base/alloc.h"

enum {
    MAX_NESTING = 100, /* of brackets and blocks, for which the parser recurses */
    MAX_HEIGHT = 400,  /* of the tree, which a long chain such as a + b + c makes tall too */
};

bool token_is(struct token t, const char *word)
{
    return (t.kind == TOKEN_NAME || t.kind == TOKEN_SYMBOL) && string_is(t.value, word);
}

struct value parser_take(struct parser *p)
{
    const struct token taken = p->token;
    p->vm->line = taken.line;
    p->token = p->next;
    p->next = lexer_next(&p->lexer);
    if (p->vm->failed)
        p->token = p->next = (struct token){TOKEN_END, taken.line, EMPTY(VALUE_STRING)};
    return taken.value;
}

bool parser_at(const struct parser *p, const char *word)
{
    return !p->vm->failed && token_is(p->token, word);
}

bool parser_accept(struct parser *p, const char *word)
{
    const bool found = parser_at(p, word);
    if (found)
        parser_take(p);
    return found;
}

void parser_unexpected(struct parser *p, const char *wanted)
{
    static const char *const kinds[] = {[TOKEN_END] = "the end of the template",
                                        [TOKEN_TEXT] = "text",
                                        [TOKEN_STRING] = "a string",
                                        [TOKEN_NUMBER] = "a number"};
    p->vm->line = p->token.line;
    if (p->token.kind == TOKEN_NAME || p->token.kind == TOKEN_SYMBOL)
        parser_fail(p, "expected %s, but found '%.80s'", wanted, string_bytes(p->token.value));
    else
        parser_fail(p, "expected %s, but found %s", wanted, kinds[p->token.kind]);
}

void parser_expect(struct parser *p, const char *word)
{
    if (parser_accept(p, word))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", word);
    parser_unexpected(p, quoted);
}

struct value parser_expect_name(struct parser *p)
{
    if (p->token.kind == TOKEN_NAME)
        return parser_take(p);
    parser_unexpected(p, "a name");
    return EMPTY(VALUE_STRING);
}

void parser_refuse(struct parser *p, const char *construct, struct value name)
{
    if (name.kind == VALUE_STRING)
        vm_fail_as(p->vm, ERR_UNSUPPORTED, "%s '%.80s' is not supported", construct, string_bytes(name));
    else
        vm_fail_as(p->vm, ERR_UNSUPPORTED, "%s is not supported", construct);
}

bool parser_more_items(struct parser *p, size_t n_items, const char *closer)
{
    if ((n_items == 0 || parser_accept(p, ",")) && !parser_at(p, closer))
        return !p->vm->failed;
    parser_expect(p, closer);
    return false;
}

void parser_enter(struct parser *p)
{
    if (++p->nesting > MAX_NESTING)
        vm_fail_as(p->vm, ERR_UNSUPPORTED, "brackets and blocks are nested more than %d deep", MAX_NESTING);
}

void parser_leave(struct parser *p)
{
    p->nesting--;
}

void node_add(struct parser *p, struct node *parent, struct node *child)
{
    parent->children =
        xgrow(parent->children, &parent->capacity, parent->n_children + 1, sizeof(struct node *));
    parent->children[parent->n_children++] = child;
    parent->height = MAX(parent->height, child->height + 1);
    if (parent->height > MAX_HEIGHT)
        vm_fail_as(p->vm, ERR_UNSUPPORTED, "an expression chains more than %d operations", MAX_HEIGHT);
}

struct node *node_new(struct parser *p, enum node_kind kind, struct node *first_child)
{
    struct node *n = xcalloc(1, sizeof *n);
    *n = (struct node){.kind = kind, .line = p->vm->line, .names = EMPTY(VALUE_LIST), .older = p->nodes};
    p->nodes = n;
    if (first_child)
        node_add(p, n, first_child);
    return n;
}

struct node *node_constant(struct parser *p, struct value constant)
{
    struct node *n = node_new(p, NODE_CONSTANT, NULL);
    n->value = constant;
    return n;
}

void nodes_free(struct node *nodes)
{
    while (nodes) {
        struct node *n = nodes;
        nodes = n->older;
        free(n->children);
        free(n);
    }
}

/* This waits until the end, because a macro may be defined below its callers. */
static void resolve_calls(struct parser *p)
{
    for (struct node *n = p->nodes; n && !p->vm->failed; n = n->older) {
        if (n->kind != NODE_CALL || dict_get(p->vm, p->macros, n->value, &UNDEFINED))
            continue;
        p->vm->line = n->line;
        n->builtin = builtin_find(n->value, ROLE_FUNCTION);
        if (n->builtin)
            builtin_check(p->vm, n->builtin, n->names);
        else
            parser_refuse(p, "the function", n->value);
    }
}

const struct node *syntax_parse(struct vm *vm, const char *source, size_t length, struct node **nodes)
{
    struct parser p = {
        .vm = vm, .lexer = lexer_start(vm, source, length), .macros = value_new(vm, VALUE_DICT)};
    p.token = lexer_next(&p.lexer);
    p.next = lexer_next(&p.lexer);
    const struct node *body = parse_template(&p);
    resolve_calls(&p);
    *nodes = p.nodes;
    return body;
}
