#include "protocol/wire.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/utf8.h"
#include "text/json_writer.h"

void wire_add_json(struct buffer *out, json_t *value)
{
    json_add_value(out, value, JSON_STYLE_COMPACT);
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
