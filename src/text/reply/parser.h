/* The inside of a reply parser. reply.c makes whole characters of the ids, a reader for the model's syntax
 * sorts them, and `struct reply_output` joins what it sorted into pieces. */
#pragma once

#include "text/reply.h"

struct reply_output {
    reply_sink *sink;
    void *context;
    enum piece_kind kind; /* of `piece`, which has not been sent yet */
    struct buffer piece;
    int n_calls;
};

/* A character may come in several parts, but with nothing else between them. */
void output_add(struct reply_output *out, enum piece_kind kind, const char *text, size_t length);
void output_flush(struct reply_output *out);
void output_begin_call(struct reply_output *out, const struct buffer *name);
void output_end_call(struct reply_output *out);

/* Whether the text is one JSON value, and whether it is one object. */
bool is_json_value(const char *text, size_t length);
bool is_json_object(const char *text, size_t length);

/* Each syntax embeds this first in its own state. */
struct reply_reader {
    void (*take_text)(struct reply_reader *r, const char *text, size_t length); /* whole characters */
    /* Returns false if the id ends the reply. */
    bool (*take_control)(struct reply_reader *r, int32_t id);
    void (*finish)(struct reply_reader *r, bool cut_short);
    bool (*is_reasoning)(const struct reply_reader *r);
    void (*release)(struct reply_reader *r);
};

struct xtml_marks;

struct reply_reader *kimi_reader_new(const struct xtml_marks *marks, const struct reply_form *form,
                                     struct reply_output *out);
struct reply_reader *templated_reader_new(const struct tokenizer *tokenizer, const struct reply_form *form,
                                          struct reply_output *out);
