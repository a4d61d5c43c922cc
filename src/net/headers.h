/* A list of HTTP headers: a buffer of names and values in turn, each with its NUL. */
#pragma once

#include "base/buffer.h"

void headers_add(struct buffer *list, const char *name, const char *value);
bool headers_next(const struct buffer *list, size_t *at, const char **name, const char **value);
const char *headers_find(const struct buffer *list, const char *name); /* in either case; or NULL */

/* Whether a header with a list of words, such as Connection, has this one. */
bool headers_have_word(const struct buffer *list, const char *name, const char *word);
