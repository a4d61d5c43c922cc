#include "gateway/gist.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checksum.h"

enum {
    BYTES_PER_TOKEN = 4,
    FILE_BYTES = 4096,  /* that a picture or a file counts for, whatever its length in base64 */
    MAX_DEPTH = 8,      /* below which a value is hashed as it is written */
    BLOCK_BYTES = 1024, /* of a text, hashed at once */
    LEAST_STRIDE = 4,   /* bytes between a prompt's marks... */
    STRIDE_SHARE = 256, /* ...or so small a part of the length so far */
};

static const char *const UNSTABLE_KEYS[] = {"type",        "id",        "status",    "cache_control",
                                            "annotations", "logprobs",  "reasoning", "reasoning_content",
                                            "thinking",    "signature", "summary",   "encrypted_content",
                                            NULL};
static const char *const WRAPPER_KEYS[] = {"content", "text", NULL};
static const char *const FILE_KEYS[] = {"url", "image_url", "data", "file_data", NULL};
static const char *const SYSTEM_ROLES[] = {"system", "developer", NULL};

/* An empty value hashes to 0, and changes no chain. The first link stands for itself, so a list of one is
 * the same as its item. */
static uint64_t extend(uint64_t chain, uint64_t link)
{
    return !chain ? link : !link ? chain : checksum(&link, sizeof link, chain);
}

static void add_mark(struct gist *d, uint64_t mark)
{
    if (d->n_marks == MAX_MARKS) {
        d->n_marks = MAX_MARKS / 2;
        memcpy(d->marks, d->marks + d->n_marks, d->n_marks * sizeof *d->marks);
    }
    d->marks = xgrow(d->marks, &d->capacity, d->n_marks + 1, sizeof *d->marks);
    d->marks[d->n_marks++] = mark;
}

/* Text. */

struct text_hash {
    uint64_t hash, length;
    struct gist *marked; /* for a bare prompt */
    uint64_t stride, mark_at;
    size_t n_held;
    char block[BLOCK_BYTES];
};

static void start_text(struct text_hash *t, uint64_t seed, struct gist *marked)
{
    t->hash = seed;
    t->length = t->n_held = 0;
    t->marked = marked;
    t->stride = LEAST_STRIDE;
    t->mark_at = marked ? LEAST_STRIDE : UINT64_MAX;
}

static uint64_t settle(struct text_hash *t)
{
    if (t->n_held)
        t->hash = checksum(t->block, t->n_held, t->hash);
    t->n_held = 0;
    return t->hash;
}

static void add_byte(struct text_hash *t, uint32_t byte)
{
    t->block[t->n_held++] = (char)byte;
    if (++t->length == t->mark_at) {
        add_mark(t->marked, settle(t));
        if (t->length >= 2 * t->stride * STRIDE_SHARE)
            t->stride *= 2;
        t->mark_at += t->stride;
    } else if (t->n_held == BLOCK_BYTES) {
        settle(t);
    }
}

static void add_code_point(struct text_hash *t, uint32_t code)
{
    static const uint32_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    int n_more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    add_byte(t, leads[n_more] | code >> 6 * n_more);
    while (n_more-- > 0)
        add_byte(t, 0x80 | (code >> 6 * n_more & 0x3F));
}

/* Takes a \uXXXX if one comes next. */
static bool take_unit(struct span *s, uint32_t *unit)
{
    if (span_length(*s) < 6 || !span_starts_with(*s, "\\u"))
        return false;
    *unit = 0;
    for (int i = 2; i < 6; i++)
        *unit = *unit << 4 | (uint32_t)((s->at[i] & 0xF) + (s->at[i] > '9' ? 9 : 0));
    s->at += 6;
    return true;
}

static void add_string(struct text_hash *t, struct span string)
{
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    struct span s = skim_unquote(string);
    for (uint32_t unit, low; span_length(s);) {
        if (*s.at != '\\' || span_length(s) == 1) {
            add_byte(t, (unsigned char)*s.at++);
        } else if (take_unit(&s, &unit)) {
            const bool is_pair = unit >> 10 == 0x36 && take_unit(&s, &low);
            add_code_point(t, is_pair ? 0x10000 + ((unit & 0x3FF) << 10 | (low & 0x3FF)) : unit);
        } else {
            const char *letter = strchr(letters, s.at[1]);
            add_byte(t, (unsigned char)(letter ? controls[letter - letters] : s.at[1]));
            s.at += 2;
        }
    }
}

/* Messages. */

static uint64_t hash_value(struct span value, int depth, uint64_t *n_bytes);

static uint64_t hash_string(struct span string, uint64_t *n_bytes)
{
    /* Claude Code changes this line with each request, and the server drops it. */
    if (span_starts_with(string, "\"x-anthropic-billing-header:"))
        return 0;
    struct text_hash t;
    start_text(&t, 0, NULL);
    add_string(&t, string);
    *n_bytes += t.length;
    return settle(&t);
}

static uint64_t hash_object(struct span object, int depth, uint64_t *n_bytes)
{
    uint64_t sum = 0;
    for (struct span rest = skim_enter(object), key, value;
         skim_next(&rest, &key) && skim_next(&rest, &value);) {
        if (skim_is_among(key, UNSTABLE_KEYS))
            continue;
        uint64_t own_bytes = 0;
        const uint64_t hash = hash_value(value, depth + 1, &own_bytes);
        *n_bytes += skim_is_among(key, FILE_KEYS) ? MIN(own_bytes, FILE_BYTES) : own_bytes;
        sum += !hash || skim_is_among(key, WRAPPER_KEYS) ? hash : checksum(key.at, span_length(key), hash);
    }
    return sum;
}

static uint64_t hash_value(struct span value, int depth, uint64_t *n_bytes)
{
    const char kind = skim_kind(value);
    if (!kind || kind == 'n')
        return 0;
    if (kind == '"')
        return hash_string(value, n_bytes);
    if (kind == '{' && depth < MAX_DEPTH)
        return hash_object(value, depth, n_bytes);
    if (kind == '[' && depth < MAX_DEPTH) {
        uint64_t chain = 0;
        for (struct span rest = skim_enter(value), item; skim_next(&rest, &item);)
            chain = extend(chain, hash_value(item, depth + 1, n_bytes));
        return chain;
    }
    *n_bytes += span_length(value);
    return checksum(value.at, span_length(value), 0);
}

uint64_t gist_pin(struct span id)
{
    const char *gap = span_length(id) ? memchr(id.at, '_', span_length(id)) : NULL;
    const struct span own = {gap ? gap + 1 : id.at, id.end};
    return span_length(own) ? checksum(own.at, span_length(own), 1) : 0;
}

/* An item's id is a prefix, the random part of its response's id, and a number. */
static uint64_t pin_of_item(struct span id)
{
    const char *gap = span_length(id) ? memrchr(id.at, '_', span_length(id)) : NULL;
    return gap ? gist_pin((struct span){id.at, gap}) : 0;
}

static void add_messages(struct gist *d, struct span list, uint64_t chain, uint64_t *n_bytes)
{
    for (struct span rest = skim_enter(list), message; skim_next(&rest, &message);) {
        struct span role = {0}, id = {0}, key, value;
        for (struct span in = skim_enter(message); skim_next(&in, &key) && skim_next(&in, &value);) {
            role = skim_is(key, "role") ? value : role;
            id = skim_is(key, "id") ? value : id;
        }
        const uint64_t hash = hash_value(message, 0, n_bytes);
        if (!hash && span_length(id) && !skim_is(skim_member(message, "type"), "reasoning"))
            d->pin = pin_of_item(skim_unquote(id));
        chain = extend(chain, hash);
        if (hash && !skim_is_among(role, SYSTEM_ROLES))
            add_mark(d, chain);
    }
}

/* As the message that the next turn will have in its place. */
static void add_lone_text(struct gist *d, struct span text, uint64_t chain, uint64_t *n_bytes)
{
    static const char frame[] = "{\"role\":\"user\"}";
    add_mark(d, extend(chain,
                       hash_value(skim_text(frame, strlen(frame)), 0, n_bytes) + hash_string(text, n_bytes)));
}

/* A text, ids, or a list of either. An id goes in as four bytes, which is what a token is taken for. */
static void add_prompt(struct text_hash *t, struct span prompt, int depth)
{
    if (skim_kind(prompt) == '"') {
        add_string(t, prompt);
    } else if (skim_kind(prompt) == '[' && depth < 2) {
        for (struct span rest = skim_enter(prompt), item; skim_next(&rest, &item);)
            add_prompt(t, item, depth + 1);
    } else if (isdigit((unsigned char)skim_kind(prompt))) {
        const uint32_t id = (uint32_t)skim_count(prompt);
        for (int i = 0; i < BYTES_PER_TOKEN; i++)
            add_byte(t, id >> 8 * i & 0xFF);
    }
}

struct gist gist_of_body(const char *body, size_t length)
{
    enum { SALT, SYSTEM, INSTRUCTIONS, MESSAGES, INPUT, PROMPT, PREVIOUS, TOOLS, STREAM, N_FIELDS };
    static const char *const names[N_FIELDS] = {"cache_salt", "system", "instructions",         "messages",
                                                "input",      "prompt", "previous_response_id", "tools",
                                                "stream"};
    struct span fields[N_FIELDS] = {{0}}, key, value;
    for (struct span rest = skim_enter(skim_text(body, length));
         skim_next(&rest, &key) && skim_next(&rest, &value);)
        for (int i = 0; i < N_FIELDS; i++)
            if (skim_is(key, names[i]))
                fields[i] = value;

    struct gist d = {.is_stream = skim_kind(fields[STREAM]) == 't'};
    uint64_t chain = 0, n_bytes = span_length(fields[TOOLS]);
    for (int i = SALT; i <= INSTRUCTIONS; i++)
        chain = extend(chain, hash_value(fields[i], 0, &n_bytes));
    const struct span list = fields[skim_kind(fields[MESSAGES]) == '[' ? MESSAGES : INPUT];
    if (skim_kind(list) == '[') {
        add_messages(&d, list, chain, &n_bytes);
    } else if (skim_kind(fields[INPUT]) == '"') {
        add_lone_text(&d, fields[INPUT], chain, &n_bytes);
    } else {
        struct text_hash t;
        start_text(&t, chain, &d);
        add_prompt(&t, fields[PROMPT], 0);
        n_bytes += t.length;
    }
    const uint64_t previous = gist_pin(skim_unquote(fields[PREVIOUS]));
    if (previous) {
        d.pin = previous;
        d.is_addition = true;
        d.n_marks = 0;
    }
    d.n_tokens = (int64_t)CEIL_DIV(n_bytes, BYTES_PER_TOKEN);
    return d;
}

void gist_free(struct gist *d)
{
    free(d->marks);
    d->marks = NULL;
    d->n_marks = d->capacity = 0;
}
