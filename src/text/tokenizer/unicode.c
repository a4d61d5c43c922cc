#include "text/tokenizer/unicode.h"

#include <oniguruma.h>
#include <string.h>
#include <utf8proc.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "text/tokenizer/recent_characters.h"

struct marked_text marked_slice(struct marked_text whole, size_t start, size_t end)
{
    return (struct marked_text){whole.text + start, whole.foreign ? whole.foreign + start : NULL,
                                end - start};
}

static bool marked_has_foreign(struct marked_text marked)
{
    return marked.foreign && memchr(marked.foreign, 1, marked.length);
}

static const struct recent_range *find_recent(int32_t c)
{
    size_t low = 0, high = c < recent_ranges[0].first ? 0 : COUNT_OF(recent_ranges);
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (c < recent_ranges[middle].first)
            high = middle;
        else if (c > recent_ranges[middle].last)
            low = middle + 1;
        else
            return &recent_ranges[middle];
    }
    return NULL;
}

static int32_t stand_in(int32_t c)
{
    const struct recent_range *range = find_recent(c);
    return range && range->stand_in ? range->stand_in : c;
}

bool unicode_is_space(int32_t c)
{
    return ONIGENC_IS_CODE_SPACE(ONIG_ENCODING_UTF8, (OnigCodePoint)c);
}

bool unicode_is_word(int32_t c)
{
    /* Oniguruma's own \w lacks the two joiners, and takes Latin-1's fractions and superscripts. */
    if (c == 0x200C || c == 0x200D)
        return true;
    if (c < 0x100 && utf8proc_category(c) == UTF8PROC_CATEGORY_NO)
        return false;
    return ONIGENC_IS_CODE_WORD(ONIG_ENCODING_UTF8, (OnigCodePoint)stand_in(c));
}

const char *unicode_with_stand_ins(const char *text, size_t length, struct buffer *storage)
{
    for (size_t at = 0; at < length;) {
        const size_t start = at;
        const int32_t c = utf8_next(text, length, &at), shown = stand_in(c);
        if (shown != c) {
            buffer_add(storage, text + storage->length, start - storage->length);
            utf8_add(storage, shown);
        }
    }
    if (storage->length == 0)
        return text;
    buffer_add(storage, text + storage->length, length - storage->length);
    return storage->data;
}

/* NFC is decomposing, sorting each run of combining marks, and composing. utf8proc does the first and
 * the last for us; its sort is quadratic. */

enum { MAX_DECOMPOSITION = 4, CODE_POINT_BITS = 21, CLASS_SHIFT = 56 };

struct code_points {
    int32_t *items;
    size_t count, capacity;
};

static int combining_class(int32_t c)
{
    return utf8proc_get_property(c)->combining_class;
}

static int compare_keys(const void *a, const void *b)
{
    const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static void sort_marks(int32_t *marks, size_t count)
{
    uint64_t *keys = xcalloc(count, sizeof *keys);
    for (size_t i = 0; i < count; i++) /* the index keeps the sort stable */
        keys[i] = (uint64_t)combining_class(marks[i]) << CLASS_SHIFT | (uint64_t)i << CODE_POINT_BITS |
                  (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1 << CODE_POINT_BITS) - 1));
    free(keys);
}

/* Moves the decomposed characters of `waiting` to `out`, composed. */
static void compose(struct code_points *waiting, struct buffer *out)
{
    if (waiting->count == 0)
        return;
    for (size_t start = 0, end = 0; start < waiting->count; start = ++end) {
        while (end < waiting->count && combining_class(waiting->items[end]) != 0)
            end++;
        if (end - start > 1)
            sort_marks(waiting->items + start, end - start);
    }
    const utf8proc_ssize_t count = utf8proc_normalize_utf32(waiting->items, (utf8proc_ssize_t)waiting->count,
                                                            UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        utf8_add(out, waiting->items[i]);
    waiting->count = 0;
}

static void add_nfc(const char *text, size_t length, struct code_points *waiting, struct buffer *out)
{
    for (size_t at = 0; at < length;) {
        const int32_t c = utf8_next(text, length, &at);
        /* U+11A7 joins nothing, but utf8proc 2.8 lets a Hangul syllable swallow it. */
        if (find_recent(c) || c == 0x11A7) {
            compose(waiting, out);
            utf8_add(out, c);
            continue;
        }
        waiting->items = xgrow(waiting->items, &waiting->capacity, waiting->count + MAX_DECOMPOSITION,
                               sizeof *waiting->items);
        waiting->count += (size_t)utf8proc_decompose_char(c, waiting->items + waiting->count,
                                                          MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    }
    compose(waiting, out);
}

/* Adds marks for `changed`, the NFC of `source`. The ends that stayed the same keep theirs; what lies
 * between is foreign if any of its source was. */
static void add_marks(struct marked_text source, const char *changed, size_t length, struct buffer *foreign)
{
    const size_t shorter = MIN(source.length, length);
    size_t head = 0, tail = 0;
    while (head < shorter && source.text[head] == changed[head])
        head++;
    while (head + tail < shorter && source.text[source.length - 1 - tail] == changed[length - 1 - tail])
        tail++;
    const bool middle_foreign = marked_has_foreign(marked_slice(source, head, source.length - tail));
    buffer_add(foreign, source.foreign, head);
    for (size_t i = head; i < length - tail; i++)
        buffer_add_char(foreign, middle_foreign ? 1 : 0);
    buffer_add(foreign, source.foreign + source.length - tail, tail);
}

struct marked_text unicode_nfc(struct marked_text source, struct buffer *text, struct buffer *foreign)
{
    struct code_points waiting = {0};
    /* An ASCII character never joins what precedes it, so each one begins a stretch of its own. */
    for (size_t start = 0, end = 1; start < source.length; start = end++) {
        while (end < source.length && (uint8_t)source.text[end] >= 0x80)
            end++;
        const size_t old_length = text->length;
        if (end - start == 1)
            buffer_add_char(text, source.text[start]);
        else
            add_nfc(source.text + start, end - start, &waiting, text);
        if (source.foreign)
            add_marks(marked_slice(source, start, end), text->data + old_length, text->length - old_length,
                      foreign);
    }
    free(waiting.items);
    return (struct marked_text){buffer_text(text), foreign->data, text->length};
}
