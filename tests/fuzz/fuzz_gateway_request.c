/* A request's body, as the gateway skims it. In JSON it must find what Jansson finds, and the gist must not
 * depend on spaces, escapes or the order of keys. */
#include "gateway/gist.h"
#include "invariants.h"

enum { MAX_PLAIN_DEPTH = 8 }; /* deeper values are hashed as they are written */

static bool is_plain_key(const char *key)
{
    while (*key >= ' ' && *key <= '~' && *key != '/' && *key != '"' && *key != '\\')
        key++;
    return !*key;
}

/* Returns whether the value is shallow, and has only keys that need no escape. */
static bool check_skim(struct span text, const json_t *value, int depth)
{
    bool is_plain = depth < MAX_PLAIN_DEPTH;
    struct span rest = skim_enter(text), item;
    for (size_t i = 0; i < json_array_size(value); i++) {
        REQUIRE(skim_next(&rest, &item));
        is_plain &= check_skim(item, json_array_get(value, i), depth + 1);
    }
    REQUIRE(json_is_object(value) || !skim_next(&rest, &item));
    const char *key;
    const json_t *member;
    json_object_foreach ((json_t *)value, key, member)
        is_plain &= is_plain_key(key) && check_skim(skim_member(text, key), member, depth + 1);
    if (json_is_object(value) || json_is_array(value))
        return is_plain;
    json_t *found = json_loadb(text.at, span_length(text), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    REQUIRE(json_equal(found, value));
    REQUIRE(skim_count(text) < 0 || skim_count(text) == json_integer_value(value));
    json_decref(found);
    return is_plain;
}

static void check_spellings(const json_t *body)
{
    char *compact = json_dumps(body, JSON_COMPACT);
    char *loose = json_dumps(body, JSON_INDENT(1) | JSON_SORT_KEYS | JSON_ENSURE_ASCII | JSON_ESCAPE_SLASH);
    struct gist a = gist_of_body(compact, strlen(compact)), b = gist_of_body(loose, strlen(loose));
    if (check_skim(skim_text(compact, strlen(compact)), body, 0)) {
        REQUIRE(a.is_stream == b.is_stream && a.is_addition == b.is_addition && a.n_marks == b.n_marks);
        REQUIRE(!a.n_marks || memcmp(a.marks, b.marks, a.n_marks * sizeof *a.marks) == 0);
        fuzz_got_through |= a.n_marks > 0;
    }
    gist_free(&a);
    gist_free(&b);
    free(compact);
    free(loose);
}

void fuzz(const struct input *in)
{
    const struct section *text = &in->sections[0];
    struct gist gist = gist_of_body(text->data, text->length);
    REQUIRE(gist.n_marks <= MAX_MARKS && gist.n_tokens >= 0 && (size_t)gist.n_tokens <= text->length + 1);
    gist_free(&gist);
    json_t *body = section_json(text);
    if (json_is_object(body))
        check_spellings(body);
    json_decref(body);
}
