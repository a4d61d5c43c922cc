/* Cuts a template into tokens, one at a time. Comments, and the white space that tags remove, never come
 * out: it trims as Jinja does with trim_blocks and lstrip_blocks. */
#pragma once

#include "text/template/value.h"

enum token_kind {
    TOKEN_END, /* of the template, and all there is after a failure */
    TOKEN_TEXT,
    TOKEN_NAME,
    TOKEN_STRING,
    TOKEN_NUMBER,
    TOKEN_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} without its - or + */
};

struct token {
    enum token_kind kind;
    int line;
    struct value value; /* the number, or else a string */
};

struct lexer {
    struct vm *vm;
    struct value source; /* with line feeds for all line ends, and a NUL after it */
    size_t at;
    int line;
    const char *tag_end; /* "}}" or "%}" inside a tag, and NULL outside */
    int n_open_brackets; /* inside them, "}}" ends no tag */
};

struct lexer lexer_start(struct vm *vm, const char *source, size_t length);
struct token lexer_next(struct lexer *lexer);
