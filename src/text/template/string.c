/* Strings: UTF-8, with a mark beside each byte that says whether it is foreign. */
#include <string.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "text/template/value.h"

const char *string_bytes(struct value s)
{
    return s.length ? s.block->bytes + s.start : "";
}

bool string_is(struct value v, const char *text)
{
    return v.kind == VALUE_STRING && v.length == strlen(text) && memcmp(string_bytes(v), text, v.length) == 0;
}

bool string_foreign_at(struct value s, size_t offset)
{
    return s.block->marks[s.start + offset];
}

bool string_any_foreign(struct vm *vm, struct value s)
{
    return s.length && vm_spend_bytes(vm, s.length) && memchr(s.block->marks + s.start, 1, s.length);
}

static void append(struct block *b, const char *bytes, size_t length)
{
    memcpy(b->bytes + b->used, bytes, length);
    b->used += length;
    b->bytes[b->used] = '\0';
}

static void append_string(struct block *b, struct value s)
{
    memcpy(b->marks + b->used, s.block->marks + s.start, s.length);
    append(b, string_bytes(s), s.length);
}

/* Makes the string the end of a block with room for `n_bytes` more, by copying it if need be. */
static bool make_room(struct vm *vm, struct value *s, size_t n_bytes)
{
    if (vm->failed)
        return false;
    const struct block *b = s->block;
    /* A block that is mostly what has been sliced off is left behind, or it would grow for ever. */
    if (b && !b->frozen && s->start + s->length == b->used && s->start <= s->length)
        return block_reserve_bytes(vm, s->block, n_bytes);
    struct block *copy = block_new(vm);
    if (!block_reserve_bytes(vm, copy, s->length + n_bytes))
        return false;
    if (b && s->length)
        append_string(copy, *s);
    s->block = copy;
    s->start = 0;
    return true;
}

void string_add(struct vm *vm, struct value *s, struct value more)
{
    if (more.length == 0 || !make_room(vm, s, more.length))
        return;
    append_string(s->block, more);
    s->length += more.length;
}

void string_add_bytes(struct vm *vm, struct value *s, const char *bytes, size_t length, bool foreign)
{
    if (length == 0 || !make_room(vm, s, length))
        return;
    memset(s->block->marks + s->block->used, foreign, length);
    append(s->block, bytes, length);
    s->length += length;
}

void string_add_text(struct vm *vm, struct value *s, const char *text, bool foreign)
{
    string_add_bytes(vm, s, text, strlen(text), foreign);
}

struct value string_from(struct vm *vm, const char *bytes, size_t length, bool foreign)
{
    struct value s = value_marked(EMPTY(VALUE_STRING), foreign);
    string_add_bytes(vm, &s, bytes, length, foreign);
    return s;
}

int32_t string_next(struct value s, size_t *offset)
{
    const int32_t c = utf8_next(string_bytes(s), s.length, offset);
    return c < 0 ? UNICODE_REPLACEMENT : c;
}

static bool starts_character(char byte)
{
    return ((uint8_t)byte & 0xC0) != 0x80;
}

static size_t string_previous(struct value s, size_t offset)
{
    do
        offset--;
    while (offset > 0 && !starts_character(string_bytes(s)[offset]));
    return offset;
}

size_t string_count(struct vm *vm, struct value s)
{
    const char *bytes = string_bytes(s);
    size_t count = 0;
    if (vm_spend_bytes(vm, s.length))
        for (size_t i = 0; i < s.length; i++)
            count += starts_character(bytes[i]);
    return count;
}

size_t string_offset(struct vm *vm, struct value s, int64_t index)
{
    size_t offset = index < 0 ? s.length : 0;
    for (; index < 0 && offset > 0 && vm_spend(vm, 1); index++)
        offset = string_previous(s, offset);
    for (; index > 0 && offset < s.length && vm_spend(vm, 1); index--)
        string_next(s, &offset);
    return offset;
}

bool string_find(struct vm *vm, struct value s, struct value part, size_t *offset)
{
    if (vm->failed)
        return false;
    const char *from = string_bytes(s) + *offset;
    const size_t n_left = s.length - *offset;
    const char *found = memmem(from, n_left, string_bytes(part), part.length);
    vm_spend_bytes(vm, found ? (size_t)(found - from) + part.length : n_left);
    if (found)
        *offset += (size_t)(found - from);
    return found;
}

bool char_is_space(int32_t c)
{
    if (c < 0x80)
        return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
    const utf8proc_category_t category = utf8proc_category(c);
    return c == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Whether the character at *offset is one to strip. Moves past it. */
static bool next_is_in(struct vm *vm, struct value s, size_t *offset, struct value set)
{
    const size_t start = *offset;
    const int32_t c = string_next(s, offset);
    if (set.kind != VALUE_STRING)
        return vm_spend(vm, 1) && char_is_space(c);
    return string_find(vm, set, value_view(s, start, *offset), &(size_t){0});
}

struct value string_strip(struct vm *vm, struct value s, struct value set, enum sides sides)
{
    while (sides & SIDE_LEFT && s.length) {
        size_t end = 0;
        if (!next_is_in(vm, s, &end, set))
            break;
        s = value_view(s, end, s.length);
    }
    while (sides & SIDE_RIGHT && s.length) {
        const size_t last = string_previous(s, s.length);
        if (!next_is_in(vm, s, &(size_t){last}, set))
            break;
        s = value_view(s, 0, last);
    }
    return s;
}

struct value string_reversed(struct vm *vm, struct value s)
{
    struct value reversed = value_marked(EMPTY(VALUE_STRING), s.foreign);
    for (size_t end = s.length; end > 0 && !vm->failed;) {
        const size_t start = string_previous(s, end);
        string_add(vm, &reversed, value_view(s, start, end));
        end = start;
    }
    return reversed;
}

struct value string_join(struct vm *vm, struct value list, struct value separator)
{
    struct value joined = EMPTY(VALUE_STRING);
    for (size_t i = 0; i < list.length && vm_spend(vm, 1); i++) {
        if (i > 0)
            string_add(vm, &joined, separator);
        string_add(vm, &joined, value_to_string(vm, list_at(list, i)));
    }
    return joined;
}

static bool has_case(int32_t c)
{
    const utf8proc_category_t category = utf8proc_category(c);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

/* `before` is the character before, or -1 at the start. */
static int32_t recase(int32_t c, int32_t before, enum letter_case to)
{
    const bool starts_word =
        before < 0 || char_is_space(before) || (before > 0 && before < 0x80 && strchr("-({[<", before));
    if (to == CASE_UPPER || (to == CASE_TITLE_FILTER && starts_word))
        return utf8proc_toupper(c);
    if ((to == CASE_CAPITALIZED && before < 0) || (to == CASE_TITLE_METHOD && !has_case(before)))
        return utf8proc_totitle(c);
    return utf8proc_tolower(c);
}

struct value string_recased(struct vm *vm, struct value s, enum letter_case to)
{
    struct value out = value_marked(EMPTY(VALUE_STRING), s.foreign);
    int32_t before = -1;
    for (size_t at = 0; at < s.length && !vm->failed;) {
        const bool foreign = string_foreign_at(s, at);
        const int32_t c = string_next(s, &at);
        uint8_t bytes[4];
        const size_t length = (size_t)utf8proc_encode_char(recase(c, before, to), bytes);
        string_add_bytes(vm, &out, (const char *)bytes, length, foreign);
        before = c;
    }
    return out;
}

bool string_to_index(struct value s, int64_t *index)
{
    enum { MAX_DIGITS = 18 }; /* which cannot overflow */
    if (s.length == 0 || s.length > MAX_DIGITS)
        return false;
    int64_t number = 0;
    for (size_t i = 0; i < s.length; i++) {
        const char c = string_bytes(s)[i];
        if (c < '0' || c > '9')
            return false;
        number = 10 * number + (c - '0');
    }
    *index = number;
    return true;
}

struct value string_indentation(struct vm *vm, struct value width)
{
    if (width.kind == VALUE_STRING)
        return width;
    struct value spaces = EMPTY(VALUE_STRING);
    for (int64_t n = value_need_integer(vm, width); n > 0 && !vm->failed; n--)
        string_add_text(vm, &spaces, " ", false);
    return spaces;
}
