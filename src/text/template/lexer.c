#include "text/template/lexer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/decimal.h"
#include "base/utf8.h"

#define DIGITS "0123456789"

/* As in Jinja, every kind of line end becomes a line feed, and the very last one is dropped. */
struct lexer lexer_start(struct vm *vm, const char *source, size_t length)
{
    const size_t n_valid = utf8_valid_length(source, length);
    struct buffer text = {0};
    vm->line = 1;
    for (size_t i = 0; i < n_valid; i++) {
        if (source[i] == '\r' && i + 1 < n_valid && source[i + 1] == '\n')
            continue;
        buffer_add_char(&text, source[i] == '\r' ? '\n' : source[i]);
        vm->line += text.data[text.length - 1] == '\n';
    }
    if (n_valid < length)
        vm_fail_as(vm, ERR_CORRUPT, "the template is not valid UTF-8");
    const bool ends_line = text.length > 0 && text.data[text.length - 1] == '\n';
    const struct value normal = string_from(vm, text.data, text.length - ends_line, false);
    buffer_free(&text);
    return (struct lexer){.vm = vm, .source = normal, .line = 1};
}

static const char *here(const struct lexer *l)
{
    return string_bytes(l->source) + l->at;
}

static size_t n_left(const struct lexer *l)
{
    return l->source.length - l->at;
}

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c);
}

static void skip(struct lexer *l, size_t n_bytes)
{
    for (; n_bytes > 0; n_bytes--, l->at++)
        l->line += *here(l) == '\n';
}

static void skip_space(struct lexer *l)
{
    const struct value rest = value_view(l->source, l->at, l->source.length);
    skip(l, rest.length - string_strip(l->vm, rest, NONE, SIDE_LEFT).length);
}

static struct token token_here(struct lexer *l, enum token_kind kind, const char *bytes, size_t length)
{
    return (struct token){kind, l->line, string_from(l->vm, bytes, length, false)};
}

/* Passes "}}", "%}" or "#}", and the white space that it removes given the character before it. */
static void pass_tag_end(struct lexer *l, char sign)
{
    const bool trims_line_feed = *here(l) != '}' && sign != '+';
    skip(l, 2);
    if (sign == '-')
        skip_space(l);
    else if (trims_line_feed && *here(l) == '\n')
        skip(l, 1);
}

static bool opens_tag(const char *text)
{
    return text[0] == '{' && is_one_of(text[1], "{%#");
}

/* The text up to the next tag, less the white space which that tag removes. */
static struct token read_text(struct lexer *l)
{
    size_t length = 0;
    while (length < n_left(l) && !opens_tag(here(l) + length))
        length++;
    const char *tag = here(l) + length;
    struct token t = {TOKEN_TEXT, l->line, value_view(l->source, l->at, l->at + length)};
    const struct value stripped = string_strip(l->vm, t.value, NONE, SIDE_RIGHT);
    if (length < n_left(l) && tag[2] == '-') {
        t.value = stripped;
    } else if (length < n_left(l) && tag[1] != '{' && tag[2] != '+') {
        const char *line_feed = memrchr(here(l), '\n', length);
        const size_t line_start = line_feed ? (size_t)(line_feed - here(l)) + 1 : 0;
        if (stripped.length <= line_start && (line_feed || l->at == 0 || here(l)[-1] == '\n'))
            t.value.length = line_start;
    }
    skip(l, length);
    return t;
}

static void pass_tag_start(struct lexer *l)
{
    skip(l, is_one_of(here(l)[2], "-+") ? 3 : 2);
}

static void skip_comment(struct lexer *l)
{
    pass_tag_start(l);
    const char *start = here(l), *end = memmem(start, n_left(l), "#}", 2);
    if (!end) {
        vm_fail_as(l->vm, ERR_CORRUPT, "a comment is not closed");
        return;
    }
    skip(l, (size_t)(end - start));
    pass_tag_end(l, end > start ? end[-1] : '\0');
}

/* Reads from `min_digits` to `max_digits` digits as a code point. */
static void read_code_point(struct lexer *l, struct buffer *out, int base, int min_digits, int max_digits)
{
    char digits[9] = "";
    int n = 0;
    for (; n < max_digits && is_one_of(*here(l), base == 8 ? "01234567" : DIGITS "abcdefABCDEF");
         n++, l->at++)
        digits[n] = *here(l);
    const long long c = strtoll(digits, NULL, base);
    if (n < min_digits || c > 0x10FFFF || (c >= 0xD800 && c <= 0xDFFF))
        vm_fail_as(l->vm, ERR_CORRUPT, "an escape in a string stands for no character");
    else
        utf8_add(out, (int32_t)c);
}

/* Reads what follows a backslash. */
static void read_escape(struct lexer *l, struct buffer *out)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char c = *here(l);
    if (is_one_of(c, letters)) {
        buffer_add_char(out, meanings[strchr(letters, c) - letters]);
        skip(l, 1);
    } else if (is_one_of(c, "xuU")) {
        const int n_digits = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        skip(l, 1);
        read_code_point(l, out, 16, n_digits, n_digits);
    } else if (c >= '0' && c <= '7') {
        read_code_point(l, out, 8, 1, 3);
    } else if (c == 'N') {
        vm_fail_as(l->vm, ERR_UNSUPPORTED, "the escape \\N is not supported");
    } else if (c == '\n') {
        skip(l, 1);
    } else {
        buffer_add_char(out, '\\');
    }
}

static struct token read_string(struct lexer *l)
{
    struct token t = {.kind = TOKEN_STRING, .line = l->line};
    const char quote = *here(l);
    struct buffer text = {0};
    skip(l, 1);
    while (n_left(l) && *here(l) != quote) {
        const char c = *here(l);
        skip(l, 1);
        if (c == '\\')
            read_escape(l, &text);
        else
            buffer_add_char(&text, c);
    }
    if (n_left(l))
        skip(l, 1);
    else
        vm_fail_as(l->vm, ERR_CORRUPT, "a string is not closed");
    t.value = string_from(l->vm, text.data, text.length, false);
    buffer_free(&text);
    return t;
}

/* Takes `prefix_length` bytes and the digits after them, but nothing if no digit is there. */
static bool read_digits(struct lexer *l, struct buffer *out, size_t prefix_length)
{
    if (!is_one_of(here(l)[prefix_length], DIGITS))
        return false;
    buffer_add(out, here(l), prefix_length);
    for (l->at += prefix_length; is_one_of(*here(l), DIGITS); l->at++) {
        buffer_add_char(out, *here(l));
        l->at += here(l)[1] == '_' && is_one_of(here(l)[2], DIGITS);
    }
    return true;
}

static struct token read_number(struct lexer *l)
{
    const bool is_index = here(l)[-1] == '.'; /* as in rows.0.1 */
    struct buffer text = {0};
    read_digits(l, &text, 0);
    bool is_float = !is_index && *here(l) == '.' && read_digits(l, &text, 1);
    if (!is_index && is_one_of(*here(l), "eE"))
        is_float |= read_digits(l, &text, is_one_of(here(l)[1], "+-") ? 2 : 1);
    errno = 0;
    const struct value number = is_float ? value_float(decimal_read(buffer_text(&text), NULL))
                                         : value_int(strtoll(buffer_text(&text), NULL, 10));
    if (!is_float && errno)
        vm_fail_as(l->vm, ERR_UNSUPPORTED, "an integer beyond 64 bits is not supported");
    buffer_free(&text);
    return (struct token){TOKEN_NUMBER, l->line, number};
}

static size_t symbol_length(const char *text)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strncmp(text, pairs[i], 2) == 0)
            return 2;
    return is_one_of(*text, "+-*/%~<>=.,:|()[]{}");
}

static struct token read_name_or_symbol(struct lexer *l)
{
    const size_t name_length =
        strspn(here(l), "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS);
    const size_t length = name_length ? name_length : symbol_length(here(l));
    if (length == 0)
        vm_fail_as(l->vm, ERR_CORRUPT, "the character U+%04X cannot stand in a tag",
                   (unsigned)string_next(l->source, &(size_t){l->at}));
    l->n_open_brackets += is_one_of(*here(l), "([{") - is_one_of(*here(l), ")]}");
    const struct token t = token_here(l, name_length ? TOKEN_NAME : TOKEN_SYMBOL, here(l), length);
    skip(l, length);
    return t;
}

static struct token read_in_tag(struct lexer *l)
{
    const char c = *here(l);
    const bool has_sign = c == '-' || (c == '+' && *l->tag_end == '%');
    if (l->n_open_brackets <= 0 && strncmp(here(l) + has_sign, l->tag_end, 2) == 0) {
        const struct token t = token_here(l, TOKEN_SYMBOL, l->tag_end, 2);
        skip(l, has_sign);
        pass_tag_end(l, c);
        l->tag_end = NULL;
        return t;
    }
    if (c == '"' || c == '\'')
        return read_string(l);
    return is_one_of(c, DIGITS) ? read_number(l) : read_name_or_symbol(l);
}

static struct token read_token(struct lexer *l)
{
    while (!l->vm->failed) {
        if (l->tag_end)
            skip_space(l);
        l->vm->line = l->line;
        if (n_left(l) == 0)
            break;
        if (l->tag_end)
            return read_in_tag(l);
        if (!opens_tag(here(l)))
            return read_text(l);
        if (here(l)[1] != '#') {
            const struct token t = token_here(l, TOKEN_SYMBOL, here(l), 2);
            l->tag_end = here(l)[1] == '{' ? "}}" : "%}";
            pass_tag_start(l);
            return t;
        }
        skip_comment(l);
    }
    return (struct token){TOKEN_END, l->line, EMPTY(VALUE_STRING)};
}

struct token lexer_next(struct lexer *lexer)
{
    const int parser_line = lexer->vm->line;
    const struct token t = read_token(lexer);
    lexer->vm->line = parser_line;
    return t;
}
