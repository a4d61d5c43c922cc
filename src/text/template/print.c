/* Values as text: Python's str, repr and json.dumps. The last two differ only in their spelling of the
 * same walk. An escape takes the mark of the character that it stands for. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "text/python_number.h"
#include "text/template/value.h"

enum { ESCAPE_BYTES = 24 };

struct printer {
    struct vm *vm;
    struct value out;
    bool json;
    struct json_style style;
    int level; /* of indentation */
};

static void print(struct printer *p, struct value v);

static void put(struct printer *p, const char *text, struct value source)
{
    string_add_text(p->vm, &p->out, text, source.foreign);
}

static bool is_printable(int32_t c)
{
    const utf8proc_category_t category = utf8proc_category(c);
    return c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Both return false for a character that stands for itself. */
static bool repr_escape(int32_t c, char quote, char escape[ESCAPE_BYTES])
{
    if (c == quote || c == '\\')
        snprintf(escape, ESCAPE_BYTES, "\\%c", c);
    else if (is_printable(c))
        return false;
    else if (c == '\t' || c == '\n' || c == '\r')
        snprintf(escape, ESCAPE_BYTES, "\\%c", c == '\t' ? 't' : c == '\n' ? 'n' : 'r');
    else
        snprintf(escape, ESCAPE_BYTES, c < 0x100 ? "\\x%02x" : c < 0x10000 ? "\\u%04x" : "\\U%08x", c);
    return true;
}

static bool json_escape(int32_t c, bool ascii, char escape[ESCAPE_BYTES])
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    if (c > 0 && c < 0x80 && strchr(special, c))
        snprintf(escape, ESCAPE_BYTES, "\\%c", letters[strchr(special, c) - special]);
    else if (c >= 0x20 && (c < 0x7F || !ascii))
        return false;
    else if (c < 0x10000)
        snprintf(escape, ESCAPE_BYTES, "\\u%04x", c);
    else
        snprintf(escape, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xD800 + ((c - 0x10000) >> 10),
                 0xDC00 + (c & 0x3FF));
    return true;
}

static void print_string(struct printer *p, struct value s)
{
    const char *bytes = string_bytes(s);
    const bool double_quotes = p->json || (memchr(bytes, '\'', s.length) && !memchr(bytes, '"', s.length));
    const char *quote = double_quotes ? "\"" : "'";
    put(p, quote, s);
    size_t n_done = 0;
    for (size_t at = 0; at < s.length && !p->vm->failed;) {
        const size_t start = at;
        const int32_t c = string_next(s, &at);
        char escape[ESCAPE_BYTES];
        if (p->json ? json_escape(c, p->style.ascii, escape) : repr_escape(c, *quote, escape)) {
            string_add(p->vm, &p->out, value_view(s, n_done, start));
            string_add_text(p->vm, &p->out, escape, string_foreign_at(s, start));
            n_done = at;
        }
    }
    string_add(p->vm, &p->out, value_view(s, n_done, s.length));
    put(p, quote, s);
}

static void print_number(struct printer *p, struct value v)
{
    struct buffer text = {0};
    if (v.kind == VALUE_INT)
        buffer_printf(&text, "%" PRId64, v.integer);
    else if (v.block)
        buffer_add(&text, v.block->bytes, v.block->used);
    else if (p->json && !isfinite(v.real))
        buffer_add_text(&text, isnan(v.real) ? "NaN" : v.real > 0 ? "Infinity" : "-Infinity");
    else
        python_add_float(&text, v.real);
    put(p, buffer_text(&text), v);
    buffer_free(&text);
}

static void put_separator(struct printer *p, struct value separator, const char *in_repr, struct value source)
{
    if (!p->json)
        put(p, in_repr, source);
    else if (source.foreign)
        string_add_bytes(p->vm, &p->out, string_bytes(separator), separator.length, true);
    else
        string_add(p->vm, &p->out, separator);
}

static void break_line(struct printer *p, struct value source)
{
    if (p->style.indent.kind != VALUE_STRING)
        return;
    put(p, "\n", source);
    for (int i = 0; i < p->level; i++)
        put_separator(p, p->style.indent, "", source);
}

static void print_entry(struct printer *p, struct value pair)
{
    const struct value key = list_at(pair, 0);
    const bool needs_quotes = p->json && key.kind != VALUE_STRING;
    if (needs_quotes && key.kind != VALUE_NONE && !value_is_number(key))
        value_reject(p->vm, key, "a key for JSON");
    put(p, needs_quotes ? "\"" : "", key);
    print(p, key);
    put(p, needs_quotes ? "\"" : "", key);
    put_separator(p, p->style.colon, ": ", pair);
    print(p, list_at(pair, 1));
}

static void print_container(struct printer *p, struct value v)
{
    const bool is_dict = v.kind == VALUE_DICT, is_tuple = v.kind == VALUE_TUPLE && !p->json;
    struct value items = is_dict ? dict_pairs(p->vm, v) : v;
    if (is_dict && p->style.sort_keys)
        items = list_sorted(p->vm, items, dict_keys(p->vm, v), false);
    put(p, is_dict ? "{" : is_tuple ? "(" : "[", v);
    p->level++;
    for (size_t i = 0; i < items.length && !p->vm->failed; i++) {
        if (i > 0)
            put_separator(p, p->style.comma, ", ", v);
        break_line(p, v);
        (is_dict ? print_entry : print)(p, list_at(items, i));
    }
    p->level--;
    if (items.length > 0)
        break_line(p, v);
    put(p, is_dict ? "}" : !is_tuple ? "]" : items.length == 1 ? ",)" : ")", v);
}

static void print(struct printer *p, struct value v)
{
    static const char *const truths[2][2] = {{"False", "True"}, {"false", "true"}};
    if (!vm_enter(p->vm))
        return;
    if (v.kind == VALUE_STRING)
        print_string(p, v);
    else if (v.kind == VALUE_BOOL)
        put(p, truths[p->json][v.integer], v);
    else if (value_is_number(v))
        print_number(p, v);
    else if (v.kind == VALUE_NONE)
        put(p, p->json ? "null" : "None", v);
    else if (value_is_array(v) || v.kind == VALUE_DICT)
        print_container(p, v);
    else if (v.kind == VALUE_UNDEFINED && !p->json)
        put(p, "Undefined", v);
    else
        value_reject(p->vm, v, "something printable");
    vm_leave(p->vm);
}

static struct value printed(struct printer p, struct value v)
{
    p.out = value_marked(EMPTY(VALUE_STRING), v.foreign);
    print(&p, v);
    return p.out;
}

struct value value_to_string(struct vm *vm, struct value v)
{
    if (v.kind == VALUE_STRING)
        return v;
    return v.kind == VALUE_UNDEFINED ? EMPTY(VALUE_STRING) : printed((struct printer){.vm = vm}, v);
}

struct value value_to_json(struct vm *vm, struct value v, const struct json_style *style)
{
    return printed((struct printer){.vm = vm, .json = true, .style = *style}, v);
}
