/* UTF-8 as the Unicode standard defines it: no overlong forms, no surrogates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

enum { UTF8_INVALID = -1, UTF8_UNFINISHED = -2, UNICODE_REPLACEMENT = 0xFFFD };

/* Reads the code point at text[*at], which must exist, and moves *at past it. A faulty sequence gives
 * UTF8_INVALID, or UTF8_UNFINISHED if the text ends inside it; *at then passes the bytes that one
 * U+FFFD stands for. */
int32_t utf8_next(const char *text, size_t length, size_t *at);

/* The offset of the first faulty sequence, or `length` if there is none. */
size_t utf8_valid_length(const char *text, size_t length);

/* The length of the byte-order mark that the text begins with, or 0. */
size_t utf8_mark_length(const char *text, size_t length);

void utf8_add(struct buffer *out, int32_t code_point);

/* Adds `text` with U+FFFD for each faulty sequence. If `more_follows`, an unfinished last sequence is
 * left alone. Returns how many bytes were used. */
size_t utf8_add_repaired(struct buffer *out, const char *text, size_t length, bool more_follows);

/* Adds `text` made safe for a terminal: control characters become visible, but for tabs and line feeds. */
void utf8_add_printable(struct buffer *out, const char *text, size_t length);
