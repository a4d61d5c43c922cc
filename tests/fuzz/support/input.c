#include "input.h"

#include <string.h>

#include "base/alloc.h"

#define HEADING "== "

bool fuzz_got_through;

void section_set(struct section *s, const char *data, size_t length)
{
    char *copy = memcpy(xmalloc(length), data, length);
    free(s->data);
    s->data = copy;
    s->length = length;
}

void input_read(struct input *in, const char *data, size_t length)
{
    *in = (struct input){0};
    if (length < strlen(HEADING) || memcmp(data, HEADING, strlen(HEADING)) != 0) {
        section_set(&in->sections[in->count++], data, length);
        return;
    }
    const char *end = data + length - (data[length - 1] == '\n');
    for (const char *at = data; at && in->count < MAX_SECTIONS;) {
        const char *name = at + strlen(HEADING);
        const char *next = memmem(name, (size_t)(end - name), "\n" HEADING, strlen("\n" HEADING));
        const char *stop = next ? next : end, *feed = memchr(name, '\n', (size_t)(stop - name));
        struct section *s = &in->sections[in->count++];
        memcpy(s->name, name, MIN((size_t)((feed ? feed : stop) - name), sizeof s->name - 1));
        section_set(s, feed ? feed + 1 : "", feed ? (size_t)(stop - feed - 1) : 0);
        at = next ? next + 1 : NULL;
    }
}

void input_write(const struct input *in, struct buffer *out)
{
    const bool has_headings = in->count > 1 || *in->sections[0].name;
    for (const struct section *s = in->sections; s < in->sections + in->count; s++) {
        if (has_headings)
            buffer_printf(out, HEADING "%s\n", s->name);
        buffer_add(out, s->data, s->length);
        if (has_headings)
            buffer_add_char(out, '\n');
    }
}

void input_free(struct input *in)
{
    for (size_t i = 0; i < in->count; i++)
        free(in->sections[i].data);
}

const struct section *input_find(const struct input *in, const char *name)
{
    static const struct section empty = {.data = ""};
    for (size_t i = 0; i < in->count; i++)
        if (strcmp(in->sections[i].name, name) == 0)
            return &in->sections[i];
    return &empty;
}

uint8_t section_byte(const struct section *s, size_t index)
{
    return s->length ? (uint8_t)s->data[index % s->length] : 0;
}

size_t section_piece(const struct section *cuts, size_t index, size_t n_left)
{
    return cuts ? MIN(1U + section_byte(cuts, index) % 16U, n_left) : n_left;
}

json_t *section_json(const struct section *s)
{
    return json_loadb(s->data, s->length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

bool section_is_file(const struct section *s)
{
    return !strchr(s->name, '/') && s->name[strspn(s->name, ".")];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    struct input in;
    input_read(&in, (const char *)data, length);
    fuzz(&in);
    input_free(&in);
    return 0;
}
