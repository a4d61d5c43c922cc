#include "text/json_reader.h"
#include "text/reply/parser.h"

static void send(const struct reply_output *out, enum piece_kind kind, const char *text, size_t length)
{
    const int call = out->n_calls > 0 ? out->n_calls - 1 : 0;
    out->sink(out->context, &(struct reply_piece){kind, call, text, length});
}

void output_flush(struct reply_output *out)
{
    if (out->piece.length == 0)
        return;
    send(out, out->kind, out->piece.data, out->piece.length);
    buffer_truncate(&out->piece, 0);
}

void output_add(struct reply_output *out, enum piece_kind kind, const char *text, size_t length)
{
    if (kind != out->kind)
        output_flush(out);
    out->kind = kind;
    buffer_add(&out->piece, text, length);
}

void output_begin_call(struct reply_output *out, const struct buffer *name)
{
    output_flush(out);
    out->n_calls++;
    send(out, PIECE_CALL, name->data, name->length);
}

void output_end_call(struct reply_output *out)
{
    output_flush(out);
    send(out, PIECE_CALL_END, "", 0);
}

bool is_json_value(const char *text, size_t length)
{
    struct json_reader r = {.text = text, .length = length};
    return json_skip_value(&r) && json_peek(&r) == '\0' && r.at == length;
}

bool is_json_object(const char *text, size_t length)
{
    return json_peek(&(struct json_reader){.text = text, .length = length}) == '{' &&
           is_json_value(text, length);
}
