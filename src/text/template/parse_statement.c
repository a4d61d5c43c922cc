/* Text, {{ expressions }} and {% tags %}. Each tag's function starts after the tag's name, and stops
 * before the last "%}" that belongs to it. */
#include <string.h>

#include "base/alloc.h"
#include "text/template/parser.h"

static struct node *parse_statements(struct parser *p);

/* From the "%}" of one tag to the name in the tag that continues or ends it. */
static struct node *parse_block(struct parser *p)
{
    parser_accept(p, ":");
    parser_expect(p, "%}");
    parser_enter(p);
    struct node *body = parse_statements(p);
    parser_leave(p);
    parser_accept(p, "{%");
    return body;
}

/* The same, where `break` means something else than around the tag. */
static struct node *parse_inner_block(struct parser *p, bool in_loop)
{
    const bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    struct node *body = parse_block(p);
    p->in_loop = was_in_loop;
    return body;
}

static void parse_if(struct parser *p, struct node *n)
{
    do {
        node_add(p, n, parse_tuple(p, parse_disjunction));
        node_add(p, n, parse_block(p));
    } while (parser_accept(p, "elif"));
    if (parser_accept(p, "else")) {
        node_add(p, n, node_constant(p, value_bool(true)));
        node_add(p, n, parse_block(p));
    }
    parser_expect(p, "endif");
}

/* A name, a namespace's member, or a tuple of targets in brackets. */
static struct node *parse_target(struct parser *p)
{
    if (parser_accept(p, "(")) {
        parser_enter(p);
        struct node *tuple = parse_tuple(p, parse_target);
        parser_leave(p);
        parser_expect(p, ")");
        return tuple;
    }
    struct node *n = parse_variable(p);
    if (parser_accept(p, ".")) {
        n = node_new(p, NODE_ATTRIBUTE, n);
        n->value = parser_expect_name(p);
    }
    return n;
}

static void parse_for(struct parser *p, struct node *n)
{
    node_add(p, n, parse_tuple(p, parse_target));
    parser_expect(p, "in");
    node_add(p, n, parse_tuple(p, parse_disjunction));
    node_add(p, n, parser_accept(p, "if") ? parse_expression(p) : node_constant(p, value_bool(true)));
    if (parser_accept(p, "recursive"))
        parser_refuse(p, "a recursive loop", NONE);
    node_add(p, n, parse_inner_block(p, true));
    node_add(p, n, parser_accept(p, "else") ? parse_block(p) : node_new(p, NODE_BODY, NULL));
    parser_expect(p, "endfor");
}

static void parse_set(struct parser *p, struct node *n)
{
    node_add(p, n, parse_tuple(p, parse_target));
    if (parser_accept(p, "=")) {
        node_add(p, n, parse_tuple(p, parse_expression));
        return;
    }
    if (parser_at(p, "|"))
        parser_refuse(p, "a filter on a 'set' block", NONE);
    n->kind = NODE_SET_BLOCK;
    node_add(p, n, parse_block(p));
    parser_expect(p, "endset");
}

static void parse_macro(struct parser *p, struct node *n)
{
    n->value = parser_expect_name(p);
    dict_set(p->vm, p->macros, n->value, NONE);
    parser_expect(p, "(");
    while (parser_more_items(p, n->names.length, ")")) {
        const struct value name = parser_expect_name(p);
        const struct value left_out = {.kind = VALUE_UNDEFINED, .missing = string_bytes(name)};
        list_add(p->vm, &n->names, name);
        node_add(p, n, parser_accept(p, "=") ? parse_expression(p) : node_constant(p, left_out));
    }
    const struct node *outer = p->macro;
    p->macro = n;
    node_add(p, n, parse_inner_block(p, false));
    p->macro = outer;
    parser_expect(p, "endmacro");
}

static void parse_generation(struct parser *p, struct node *n)
{
    node_add(p, n, parse_inner_block(p, false));
    parser_expect(p, "endgeneration");
}

static void parse_jump(struct parser *p, struct node *n)
{
    if (!p->in_loop)
        parser_fail(p, "'%s' is outside a loop", n->kind == NODE_BREAK ? "break" : "continue");
}

static struct node *parse_tag(struct parser *p)
{
    static const struct {
        const char *name;
        enum node_kind kind;
        void (*parse)(struct parser *, struct node *);
    } tags[] = {
        {"if", NODE_IF, parse_if},
        {"for", NODE_FOR, parse_for},
        {"set", NODE_SET, parse_set},
        {"macro", NODE_MACRO, parse_macro},
        {"generation", NODE_GENERATION, parse_generation},
        {"break", NODE_BREAK, parse_jump},
        {"continue", NODE_CONTINUE, parse_jump},
    };
    const struct value name = parser_expect_name(p);
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (string_is(name, tags[i].name)) {
            struct node *n = node_new(p, tags[i].kind, NULL);
            tags[i].parse(p, n);
            return n;
        }
    }
    parser_refuse(p, "the tag", name);
    return node_new(p, NODE_BODY, NULL);
}

static bool at_end_of_block(const struct parser *p)
{
    if (!parser_at(p, "{%") || p->next.kind != TOKEN_NAME)
        return p->token.kind == TOKEN_END || p->vm->failed;
    return token_is(p->next, "elif") || token_is(p->next, "else") ||
           strncmp(string_bytes(p->next.value), "end", 3) == 0;
}

static struct node *parse_statements(struct parser *p)
{
    struct node *body = node_new(p, NODE_BODY, NULL);
    while (!at_end_of_block(p)) {
        if (parser_accept(p, "{%")) {
            node_add(p, body, parse_tag(p));
            parser_expect(p, "%}");
        } else if (parser_accept(p, "{{")) {
            node_add(p, body, node_new(p, NODE_PRINT, parse_tuple(p, parse_expression)));
            parser_expect(p, "}}");
        } else {
            const struct value text = parser_take(p);
            if (value_is_true(text))
                node_add(p, body, node_new(p, NODE_PRINT, node_constant(p, text)));
        }
    }
    return body;
}

struct node *parse_template(struct parser *p)
{
    struct node *body = parse_statements(p);
    if (parser_accept(p, "{%"))
        parser_fail(p, "'%.80s' belongs to no open block", string_bytes(p->token.value));
    return body;
}
