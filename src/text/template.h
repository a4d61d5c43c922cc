/* Chat templates: the part of Jinja that they use, with the settings and helpers of transformers.
 * docs/templates.md lists that part and its limits.
 * A template never changes once compiled, so any thread may render it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

struct template;

/* Refuses any construct that is not implemented (ERR_UNSUPPORTED) or not valid (ERR_CORRUPT), naming it
 * and its line. The caller adds the name of the file. */
struct template *template_compile(const char *source, size_t length, struct error *err);
void template_free(struct template *t);

/* Rendered text, which remembers who wrote each byte. */
struct rendered {
    struct buffer text;
    struct buffer foreign; /* one byte for each of `text`: 1 if it came from an untrusted variable */
};

/* Renders with the members of two objects as variables; `out` starts as `{0}`. The caller calls
 * rendered_free after any outcome. Either object may be NULL, and a name in both is the trusted one.
 * Fails with ERR_INVALID if the template rejects the variables or trips over them, and with ERR_NO_ROOM
 * at a limit. */
bool template_render(const struct template *t, const json_t *trusted, const json_t *untrusted,
                     struct rendered *out, struct error *err);
void rendered_free(struct rendered *r);
