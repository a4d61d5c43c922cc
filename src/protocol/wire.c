#include "protocol/wire.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/utf8.h"
#include "text/json_reader.h"
#include "text/json_writer.h"

void wire_add_json(struct buffer *out, json_t *value)
{
    json_add_value(out, value, JSON_STYLE_PORTABLE);
    json_decref(value);
}

void wire_add_event(struct buffer *out, const char *name, json_t *data)
{
    if (name)
        buffer_printf(out, "event: %s\n", name);
    buffer_add_text(out, "data: ");
    wire_add_json(out, data);
    buffer_add_text(out, "\n\n");
}

static int add_dumped(const char *bytes, size_t length, void *out)
{
    buffer_add(out, bytes, length);
    return 0;
}

/* Jansson prints a real with 17 digits, which is far quicker than looking for the fewest. */
void wire_list_add(struct wire_list *list, json_t *item)
{
    buffer_add_char(&list->text, list->text.length > 0 ? ',' : '[');
    json_dump_callback(item, add_dumped, &list->text, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(item);
}

json_t *wire_list_take(struct wire_list *list)
{
    buffer_add_text(&list->text, list->text.length > 0 ? "]" : "[]");
    json_t *array = json_verbatim(list->text.data);
    wire_list_free(list);
    return array;
}

void wire_list_free(struct wire_list *list)
{
    buffer_free(&list->text);
}

/* A million of them may be written on the event loop, which jansson would hold up several times as long. */
json_t *wire_ids(const struct id_list *ids, size_t first)
{
    struct wire_list list = {0};
    for (size_t i = first; i < ids->count; i++) {
        char text[16];
        char *at = text + sizeof text;
        for (uint32_t rest = (uint32_t)ids->ids[i]; rest || at == text + sizeof text; rest /= 10)
            *--at = (char)('0' + rest % 10);
        *--at = i == first ? '[' : ',';
        buffer_add(&list.text, at, (size_t)(text + sizeof text - at));
    }
    return wire_list_take(&list);
}

uint64_t wire_tree_bytes(const json_t *value)
{
    enum { NODE_BYTES = 64, MEMBER_BYTES = 128, OBJECT_BYTES = 192 };
    uint64_t total = NODE_BYTES + json_string_length(value) + (json_is_object(value) ? OBJECT_BYTES : 0);
    for (size_t i = 0; i < json_array_size(value); i++)
        total += wire_tree_bytes(json_array_get(value, i));
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member)
        total += MEMBER_BYTES + strlen(key) + wire_tree_bytes(member);
    return total;
}

json_t *wire_text(const char *bytes, size_t length)
{
    struct buffer repaired = {0};
    utf8_add_repaired(&repaired, bytes, length, false);
    json_t *text = json_text(&repaired);
    buffer_free(&repaired);
    return text;
}

struct wire_id wire_id_new(const char *prefix)
{
    static const char alphabet[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    static atomic_uint n_made;
    struct random random;
    if (getrandom(&random, sizeof random, GRND_NONBLOCK) != sizeof random)
        random.state = (uint64_t)(clock_seconds() * 1e9) + n_made++;
    struct wire_id id = {0};
    const int start = snprintf(id.text, 16, "%.15s", prefix);
    for (int i = 0; i < 24; i++)
        id.text[start + i] = alphabet[random_below(&random, sizeof alphabet - 1)];
    return id;
}
