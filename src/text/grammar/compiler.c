#include "text/grammar/compiler.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

/* Adds the way from `from` down to `target`. Constants such as true are shared, so they have no place of
 * their own. */
static bool find_path(const json_t *from, const json_t *target, struct buffer *path)
{
    if (from == target)
        return true;
    const size_t length = path->length;
    const char *key;
    json_t *child;
    json_object_foreach ((json_t *)from, key, child) {
        buffer_printf(path, ".%.64s", key);
        if (find_path(child, target, path))
            return true;
        buffer_truncate(path, length);
    }
    for (size_t i = 0; i < json_array_size(from); i++) {
        buffer_printf(path, "[%zu]", i);
        if (find_path(json_array_get(from, i), target, path))
            return true;
        buffer_truncate(path, length);
    }
    return false;
}

void compiler_fail(struct schema_compiler *c, enum error_code code, const json_t *where, const char *format,
                   ...)
{
    if (!c->ok)
        return;
    char problem[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    struct buffer path = {0};
    if (where)
        find_path(c->root, where, &path);
    c->ok = error_set(c->err, code, "%s%.500s%s", c->field, buffer_text(&path), problem);
    buffer_free(&path);
}

void compiler_cannot(struct schema_compiler *c, const json_t *where, const char *keyword, const char *problem)
{
    if (!c->best_effort)
        compiler_fail(c, ERR_UNSUPPORTED, where, "%s%s %s; change the schema, or set strict to false",
                      *keyword ? "." : "", keyword, problem);
}

bool compiler_spend(struct schema_compiler *c, size_t work)
{
    if ((c->work_left -= (int64_t)work) < 0)
        compiler_fail(c, ERR_UNSUPPORTED, NULL,
                      " is too large to enforce, or its alternatives multiply too far; simplify it");
    return c->ok;
}

const json_t *compiler_keep(struct schema_compiler *c, json_t *made)
{
    json_array_append_new(c->made, made);
    return made;
}

/* Reads one step of a JSON pointer in a URI's fragment, and returns what follows it. */
static const char *read_step(const char *at, struct buffer *step)
{
    buffer_truncate(step, 0);
    for (; *at && *at != '/'; at++) {
        if (*at == '~' && (at[1] == '0' || at[1] == '1')) {
            buffer_add_char(step, *++at == '0' ? '~' : '/');
        } else if (*at == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            buffer_add_char(step, (char)strtol((char[]){at[1], at[2], 0}, NULL, 16));
            at += 2;
        } else {
            buffer_add_char(step, *at);
        }
    }
    return at;
}

const json_t *compiler_follow(struct schema_compiler *c, const json_t *ref)
{
    const char *at = json_string_value(ref);
    if (at[0] != '#' || (at[1] && at[1] != '/')) {
        compiler_cannot(c, ref, "", "must point into this schema, as \"#/$defs/name\" does");
        return json_true();
    }
    const json_t *target = c->root;
    struct buffer step = {0};
    for (at++; *at && target;) {
        at = read_step(at + 1, &step);
        char *end;
        const size_t index = strtoul(buffer_text(&step), &end, 10);
        target = json_is_array(target) && !*end ? json_array_get(target, index)
                                                : json_object_get(target, buffer_text(&step));
    }
    buffer_free(&step);
    if (!target)
        compiler_fail(c, ERR_INVALID, ref, " points to %.200s, which the schema does not have",
                      json_string_value(ref));
    return target ? target : json_true();
}
