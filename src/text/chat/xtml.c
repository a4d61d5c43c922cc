#include "text/chat/xtml.h"

#include <stdio.h>
#include <string.h>

bool xtml_find_marks(const struct tokenizer *tokenizer, struct xtml_marks *marks)
{
    marks->open = tokenizer_find_control(tokenizer, "<|open|>");
    marks->close = tokenizer_find_control(tokenizer, "<|close|>");
    marks->sep = tokenizer_find_control(tokenizer, "<|sep|>");
    marks->end_of_message = tokenizer_find_control(tokenizer, "<|end_of_msg|>");
    return marks->open >= 0 && marks->close >= 0 && marks->sep >= 0 && marks->end_of_message >= 0;
}

void xtml_text(struct xtml *x, const char *text, size_t length)
{
    x->ok = x->ok && tokenizer_encode(x->tokenizer, text, length, ENCODE_PLAIN, &x->out->ids, x->err);
}

void xtml_string(struct xtml *x, const json_t *string)
{
    if (string)
        xtml_text(x, json_string_value(string), json_string_length(string));
}

void xtml_image(struct xtml *x, const struct chat_image *image)
{
    if (image)
        x->ok = x->ok && image_wrap(x->images, x->tokenizer, image, x->out, x->err);
}

void xtml_begin(struct xtml *x, const char *tag)
{
    id_list_add(&x->out->ids, x->marks.open);
    xtml_text(x, tag, strlen(tag));
}

void xtml_escape(struct buffer *out, const char *value, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (value[i] == '&')
            buffer_add_text(out, "&amp;");
        else if (value[i] == '"')
            buffer_add_text(out, "&quot;");
        else
            buffer_add_char(out, value[i]);
    }
}

void xtml_attribute(struct xtml *x, const char *key, const char *value, size_t length)
{
    struct buffer text = {0};
    buffer_printf(&text, " %s", key);
    xtml_text(x, text.data, text.length);
    xtml_text(x, "=\"", 2);
    buffer_truncate(&text, 0);
    xtml_escape(&text, value, length);
    xtml_text(x, text.data, text.length);
    xtml_text(x, "\"", 1);
    buffer_free(&text);
}

void xtml_attribute_text(struct xtml *x, const char *key, const char *value)
{
    xtml_attribute(x, key, value, strlen(value));
}

void xtml_attribute_string(struct xtml *x, const char *key, const json_t *value)
{
    if (value)
        xtml_attribute(x, key, json_string_value(value), json_string_length(value));
}

void xtml_attribute_number(struct xtml *x, const char *key, size_t value)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", value);
    xtml_attribute_text(x, key, digits);
}

void xtml_end(struct xtml *x)
{
    id_list_add(&x->out->ids, x->marks.sep);
}

void xtml_open(struct xtml *x, const char *tag)
{
    xtml_begin(x, tag);
    xtml_end(x);
}

void xtml_close(struct xtml *x, const char *tag)
{
    id_list_add(&x->out->ids, x->marks.close);
    xtml_text(x, tag, strlen(tag));
    xtml_end(x);
}

void xtml_close_message(struct xtml *x)
{
    xtml_close(x, "message");
    id_list_add(&x->out->ids, x->marks.end_of_message);
}
