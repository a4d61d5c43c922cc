/* What the parsers of expressions and of statements share. After a failure no word matches any more,
 * so every function ends soon, and returns a node all the same. */
#pragma once

#include "text/template/lexer.h"
#include "text/template/syntax.h"

struct parser {
    struct vm *vm;
    struct lexer lexer;
    struct token token, next;
    struct node *nodes;
    struct value macros; /* a dict of the names that the template defines */
    int nesting;
    const struct node *macro; /* whose body is being read, or NULL */
    bool in_loop;
};

#define parser_fail(p, ...) vm_fail_as((p)->vm, ERR_CORRUPT, __VA_ARGS__)

/* parser.c. A `word` is a name or a symbol. */

bool token_is(struct token t, const char *word);
struct value parser_take(struct parser *p); /* moves on, and returns the value of the token passed */
bool parser_at(const struct parser *p, const char *word);
bool parser_accept(struct parser *p, const char *word);
void parser_expect(struct parser *p, const char *word);
struct value parser_expect_name(struct parser *p);
void parser_unexpected(struct parser *p, const char *wanted);
void parser_refuse(struct parser *p, const char *construct, struct value name); /* `name` may be none */

/* Whether another item of a list with commas follows the `n_items` so far. If not, takes `closer`. */
bool parser_more_items(struct parser *p, size_t n_items, const char *closer);

void parser_enter(struct parser *p);
void parser_leave(struct parser *p);

struct node *node_new(struct parser *p, enum node_kind kind, struct node *first_child); /* or NULL */
struct node *node_constant(struct parser *p, struct value constant);
void node_add(struct parser *p, struct node *parent, struct node *child);

/* parse_expression.c */

struct node *parse_expression(struct parser *p);
struct node *parse_disjunction(struct parser *p); /* stops before `if` */
struct node *parse_variable(struct parser *p);

/* One item, or a tuple of several with commas and without brackets. */
struct node *parse_tuple(struct parser *p, struct node *(*parse_item)(struct parser *));

/* parse_statement.c */

struct node *parse_template(struct parser *p);
