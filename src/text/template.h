/* Chat templates: the part of Jinja that they use, with the settings and helpers of transformers.
 * A template never changes once compiled, so any thread may render it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

struct template;

/* Refuses any construct that is not implemented, naming it and its line. */
struct template *template_compile(const char *source, size_t length, struct error *err);
void template_free(struct template *t);

/* Rendered text, which remembers who wrote each byte. */
struct rendered {
    struct buffer text;
    struct buffer foreign; /* one byte for each of `text`: 1 if it came from an untrusted variable */
};

/* Renders with the members of two objects as variables; `out` starts as `{0}`. The caller calls
 * rendered_free after any outcome. */
bool template_render(const struct template *t, const json_t *trusted, const json_t *untrusted,
                     struct rendered *out, struct error *err);
void rendered_free(struct rendered *r);
