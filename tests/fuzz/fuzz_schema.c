/* The section "schema" is compiled, and its grammar walked along the bytes of "text" as far as it allows. No
 * walk may meet a dead end, and one that finishes must be JSON that obeys the schema. */
#include <stdio.h>

#include "base/checksum.h"
#include "base/random.h"
#include "invariants.h"
#include "text/grammar/matcher.h"
#include "text/grammar/schema.h"
#include "text/json_reader.h"
#include "validator.h"

enum { MAX_WALK_BYTES = 400, N_WALKS = 3 };

/* The first byte from `wish` on that may come next, or -1. */
static int next_allowed(struct matcher *m, int wish)
{
    struct position after;
    for (int i = 0; i < 256; i++)
        if (matcher_try(m, &m->now, (wish + i) % 256, &after))
            return (wish + i) % 256;
    return -1;
}

/* Once the guide is used up, it mostly closes what is open. */
static int wish_at(const struct matcher *m, const struct section *guide, size_t at, struct random *r)
{
    static const char common[] = "\"\"{[,,]}-.0019aaent\\";
    uint8_t ways[2];
    const int n_ways = matcher_ways_out(m, ways);
    if (at < guide->length)
        return section_byte(guide, at);
    if (n_ways && random_below(r, 3))
        return ways[random_below(r, n_ways)];
    return random_below(r, 4) ? common[random_below(r, sizeof common - 1)] : random_below(r, 256);
}

/* Returns whether it came to an end. */
static bool walk(const struct grammar *g, int root, const struct section *guide, struct random *r,
                 struct buffer *text)
{
    struct matcher m;
    matcher_init(&m, g, root);
    while (text->length < MAX_WALK_BYTES &&
           !(m.now.is_complete && text->length >= guide->length && random_below(r, 2))) {
        const int byte = next_allowed(&m, wish_at(&m, guide, text->length, r));
        if (byte < 0 && !m.now.is_complete)
            fprintf(stderr, "a dead end after %s\n", buffer_text(text));
        REQUIRE(byte >= 0 || m.now.is_complete);
        if (byte < 0)
            break;
        matcher_accept(&m, byte);
        buffer_add_char(text, (char)byte);
    }
    const bool is_complete = m.now.is_complete;
    matcher_free(&m);
    return is_complete;
}

static void check_walks(const struct grammar *g, int root, const struct section *guide, const json_t *schema)
{
    static const struct section no_guide;
    struct random r = {checksum(guide->data, guide->length, 0)};
    for (int i = 0; i < N_WALKS; i++) {
        struct buffer text = {0};
        json_t *value = walk(g, root, i ? &no_guide : guide, &r, &text)
                            ? require_json(buffer_text(&text), text.length, JSON_REJECT_DUPLICATES)
                            : NULL;
        if (value && validate(schema, value) == INVALID)
            broken(text.data, __FILE__, __LINE__);
        fuzz_got_through |= value != NULL;
        json_decref(value);
        buffer_free(&text);
    }
}

/* `judged_by` may be NULL. */
static bool try_schema(const json_t *schema, const struct section *guide, bool best_effort,
                       const json_t *judged_by)
{
    struct error err = {0};
    struct grammar g;
    grammar_init(&g);
    struct schema_compiler *c = schema_compiler_new(&g, NULL);
    const int root = schema_compile(c, schema, "schema", FORM_JSON, best_effort, &err);
    if (succeeded(root != RULE_NEVER, &err))
        check_walks(&g, root, guide, judged_by);
    else
        REQUIRE(strncmp(err.message, "schema", strlen("schema")) == 0);
    schema_compiler_free(c);
    grammar_free(&g);
    return root != RULE_NEVER;
}

void fuzz(const struct input *in)
{
    const struct section *text = input_find(in, "schema"), *guide = input_find(in, "text");
    json_t *schema = json_parse_wide(text->data, text->length, "schema", &(struct error){0});
    json_t *with_reals = json_loadb(text->data, text->length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    if (schema && !try_schema(schema, guide, false, with_reals))
        try_schema(schema, guide, true, NULL);
    json_decref(with_reals);
    json_decref(schema);
}
