/* Growing lists of bytes and of token ids. Both start as `{0}`, and are empty again after _free. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Once anything has been added, even zero bytes, a NUL follows `data` that `length` does not count. */
struct buffer {
    char *data;
    size_t length, capacity;
};

void buffer_add(struct buffer *b, const void *bytes, size_t length);
void buffer_add_char(struct buffer *b, char c);
void buffer_add_text(struct buffer *b, const char *text);
void buffer_printf(struct buffer *b, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_truncate(struct buffer *b, size_t length);
const char *buffer_text(const struct buffer *b); /* never NULL */
void buffer_free(struct buffer *b);

struct id_list {
    int32_t *ids;
    size_t count, capacity;
};

void id_list_add(struct id_list *list, int32_t id);
void id_list_extend(struct id_list *list, const int32_t *ids, size_t count);
void id_list_free(struct id_list *list);
