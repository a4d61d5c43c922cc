/* Writes XTML, the markup of Kimi's prompts, as ids:
 *
 *     <|open|>message role="user"<|sep|>Hi<|close|>message<|sep|><|end_of_msg|>
 *
 * Every call adds control ids, or text that is encoded on its own as ordinary tokens. The prompt never
 * exists as one string, so no text can forge a tag, and the ids fall as they did in training. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"
#include "text/chat/images.h"

struct xtml_marks {
    int32_t open, close, sep, end_of_message;
};

/* False if the tokenizer lacks any of them. */
bool xtml_find_marks(const struct tokenizer *tokenizer, struct xtml_marks *marks);

/* Adds an attribute's value as it stands between its quotes. */
void xtml_escape(struct buffer *out, const char *value, size_t length);

/* The first failure sticks: it clears `ok` and fills `err`. */
struct xtml {
    const struct tokenizer *tokenizer;
    struct xtml_marks marks;
    const struct image_marks *images;
    struct prompt *out;
    bool ok;
    struct error *err;
};

void xtml_text(struct xtml *x, const char *text, size_t length);
void xtml_string(struct xtml *x, const json_t *string);          /* NULL adds nothing */
void xtml_image(struct xtml *x, const struct chat_image *image); /* likewise */

/* An opening tag is xtml_begin, any attributes, and xtml_end. */
void xtml_begin(struct xtml *x, const char *tag);
void xtml_attribute(struct xtml *x, const char *key, const char *value, size_t length);
void xtml_attribute_text(struct xtml *x, const char *key, const char *value);
void xtml_attribute_string(struct xtml *x, const char *key, const json_t *value); /* NULL adds nothing */
void xtml_attribute_number(struct xtml *x, const char *key, size_t value);
void xtml_end(struct xtml *x);

void xtml_open(struct xtml *x, const char *tag); /* without attributes */
void xtml_close(struct xtml *x, const char *tag);
void xtml_close_message(struct xtml *x);
