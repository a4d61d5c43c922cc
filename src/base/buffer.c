#include "base/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

/* Lengthens the buffer, and returns where the new bytes go. */
static char *extend(struct buffer *b, size_t length)
{
    b->data = xgrow(b->data, &b->capacity, b->length + length + 1, 1);
    b->length += length;
    b->data[b->length] = '\0';
    return b->data + b->length - length;
}

void buffer_add(struct buffer *b, const void *bytes, size_t length)
{
    char *end = extend(b, length);
    if (length)
        memcpy(end, bytes, length);
}

void buffer_add_char(struct buffer *b, char c)
{
    *extend(b, 1) = c;
}

void buffer_add_text(struct buffer *b, const char *text)
{
    buffer_add(b, text, strlen(text));
}

void buffer_printf(struct buffer *b, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    assert(length >= 0);
    va_start(args, format);
    vsnprintf(extend(b, (size_t)length), (size_t)length + 1, format, args);
    va_end(args);
}

void buffer_truncate(struct buffer *b, size_t length)
{
    assert(length <= b->length);
    b->length = length;
    if (b->data)
        b->data[length] = '\0';
}

const char *buffer_text(const struct buffer *b)
{
    return b->data ? b->data : "";
}

void buffer_free(struct buffer *b)
{
    free(b->data);
    *b = (struct buffer){0};
}

void id_list_add(struct id_list *list, int32_t id)
{
    id_list_extend(list, &id, 1);
}

void id_list_extend(struct id_list *list, const int32_t *ids, size_t count)
{
    list->ids = xgrow(list->ids, &list->capacity, list->count + count, sizeof *ids);
    if (count)
        memcpy(list->ids + list->count, ids, count * sizeof *ids);
    list->count += count;
}

void id_list_free(struct id_list *list)
{
    free(list->ids);
    *list = (struct id_list){0};
}
