/* The input of a fuzz target: named sections, so that one file can hold a folder, or a request and its reply.
 *
 *     == NAME
 *     any bytes, up to the line feed before the next heading or the end
 *
 * A file that does not begin with a heading is one section without a name, and keeps all of its bytes. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

enum { MAX_SECTIONS = 12 };

struct section {
    char name[128];
    char *data; /* with no byte after it, so that a sanitizer sees any read beyond */
    size_t length;
};

struct input {
    struct section sections[MAX_SECTIONS];
    size_t count;
};

/* Each target defines this, and aborts if the product breaks a promise. */
void fuzz(const struct input *in);

/* Whether the input has got past the parser's refusals. A replay fails unless some seed does. */
extern bool fuzz_got_through;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);

void input_read(struct input *in, const char *data, size_t length);
void input_write(const struct input *in, struct buffer *out);
void input_free(struct input *in);

/* The first section of that name, or an empty one. */
const struct section *input_find(const struct input *in, const char *name);

void section_set(struct section *s, const char *data, size_t length);

/* Byte `index`, starting over at the end; 0 if there are none. */
uint8_t section_byte(const struct section *s, size_t index);

/* The length of piece `index` when `n_left` bytes are cut by `cuts`: 1 to 16, or all if that is NULL. */
size_t section_piece(const struct section *cuts, size_t index, size_t n_left);

/* A new reference to any JSON value, or NULL. */
json_t *section_json(const struct section *s);

/* Whether the name is that of a file directly inside a folder. */
bool section_is_file(const struct section *s);
