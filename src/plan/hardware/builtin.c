/* The devices of builtin.json, and finding a description by its name. */
#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "base/spelling.h"
#include "plan/hardware/parts.h"
#include "plan/hardware/units.h"

#define VENDOR "ascend-"

static const unsigned char builtin_text[] = {
#include "builtin.inc"
};

/* A new reference to the list. */
static json_t *builtins(void)
{
    struct error err;
    json_t *file = json_parse_object((const char *)builtin_text, sizeof builtin_text, "the built-ins", &err);
    json_t *devices = json_incref(json_member(file, "devices"));
    assert(devices);
    json_decref(file);
    return devices;
}

static const char *name_at(const json_t *devices, size_t index)
{
    return json_string_value(json_member(json_array_get(devices, index), "name"));
}

size_t hardware_builtin_count(void)
{
    json_t *devices = builtins();
    const size_t count = json_array_size(devices);
    json_decref(devices);
    return count;
}

struct hardware hardware_builtin(size_t index)
{
    json_t *devices = builtins();
    const json_t *object = json_array_get(devices, index);
    const char *base_name = json_string_value(json_member(object, "base"));
    struct hardware base, h;
    struct error err;
    const bool ok = (!base_name || hardware_find_builtin(base_name, &base)) &&
                    hardware_read(object, base_name ? &base : NULL, "", &h, &err);
    assert(ok);
    json_decref(devices);
    return h;
}

struct plain_name {
    char text[64];
};

static struct plain_name plain_name(const char *name)
{
    struct plain_name plain;
    hardware_copy_text(plain.text, sizeof plain.text, name);
    for (char *c = plain.text; *c; c++)
        *c = (char)(*c == '_' || *c == ' ' ? '-' : tolower((unsigned char)*c));
    return plain;
}

static const char *without_vendor(const char *name)
{
    return strncmp(name, VENDOR, strlen(VENDOR)) == 0 ? name + strlen(VENDOR) : name;
}

bool hardware_find_builtin(const char *name, struct hardware *out)
{
    const struct plain_name wanted = plain_name(name);
    json_t *devices = builtins();
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(devices); i++) {
        const char *own = name_at(devices, i);
        found = strcmp(wanted.text, own) == 0 || strcmp(wanted.text, without_vendor(own)) == 0;
        if (found)
            *out = hardware_builtin(i);
    }
    json_decref(devices);
    return found;
}

void hardware_suggest(struct buffer *out, const char *name)
{
    const struct plain_name typed = plain_name(name);
    struct spelling guess = spelling_start(typed.text, strlen(typed.text));
    json_t *devices = builtins();
    struct buffer all = {0};
    spelling_consider(&guess, "local");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        spelling_consider(&guess, name_at(devices, i));
        buffer_printf(&all, "%s%s", i ? ", " : "", name_at(devices, i));
    }
    char shown[sizeof typed.text];
    hardware_copy_text(shown, sizeof shown, name);
    buffer_printf(out, "there is no device \"%s\"", shown);
    if (guess.best)
        buffer_printf(out, " (did you mean %s?)", guess.best);
    buffer_printf(out, "; the built-in ones are %s", all.data);
    buffer_free(&all);
    json_decref(devices);
}

/* `others` are what else the name could have been. */
static bool find_named(const char *name, struct local_options local, const char *others, struct hardware *out,
                       struct error *err)
{
    if (strcasecmp(name, "local") == 0)
        return hardware_measure(local, out, err);
    if (hardware_find_builtin(name, out))
        return true;
    struct buffer message = {0};
    hardware_suggest(&message, name);
    error_set(err, ERR_USAGE, "%s; or give %s", message.data, others);
    buffer_free(&message);
    return false;
}

static bool read_object(const json_t *object, const char *path, struct local_options local,
                        struct hardware *out, struct error *err)
{
    const json_t *base_name = json_member(object, "base");
    struct hardware base;
    if (base_name && !json_is_string(base_name))
        return error_set(err, ERR_USAGE, "base must be a device's name, such as \"ascend-a3\" or \"local\"");
    if (base_name && !find_named(json_string_value(base_name), local, "\"local\"", &base, err))
        return error_prefix(err, "base");
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path, *dot = strrchr(file, '.');
    char *stem = xstrndup(file, dot && dot != file ? (size_t)(dot - file) : strlen(file));
    const bool ok = hardware_read(object, base_name ? &base : NULL, stem, out, err);
    free(stem);
    return ok;
}

bool hardware_find(const char *name, struct local_options local, struct hardware *out, struct error *err)
{
    const bool is_path = strchr(name, '/') || path_has_suffix(name, ".json") || strcmp(name, "-") == 0;
    const bool is_known = !is_path && (strcasecmp(name, "local") == 0 || hardware_find_builtin(name, out));
    if (is_known || (!is_path && !file_exists(name)))
        return find_named(name, local, "\"local\" for this machine, or the path of a JSON file", out, err);
    json_t *object = json_read_object(name, err);
    const bool ok = object && (read_object(object, name, local, out, err) || error_prefix(err, "%s", name));
    json_decref(object);
    return ok;
}

void hardware_list(struct buffer *out)
{
    static const char row[] = "%-23s %-39s %9s %9s %13s %5s\n";
    buffer_printf(out, row, "Name", "Device", "Usable", "Bandwidth", "BF16", "Node");
    for (size_t i = 0, n = hardware_builtin_count(); i < n; i++) {
        const struct hardware h = hardware_builtin(i);
        char title[sizeof h.title + 2], node[16];
        snprintf(title, sizeof title, "%s%s", h.title, h.kind == HARDWARE_GPU ? " *" : "");
        snprintf(node, sizeof node, "%d", h.node_devices);
        buffer_printf(out, row, h.name, title, quantity_format(QUANTITY_SIZE, (double)h.usable_bytes).text,
                      quantity_format(QUANTITY_BANDWIDTH, h.bytes_per_s).text,
                      quantity_format(QUANTITY_COMPUTE, h.operations_per_s[RATE_BF16]).text, node);
    }
    buffer_printf(out, "%-23s %s\n\n* For comparison only: cairn does not run on GPUs.\n", "local",
                  "This machine's CPU and disk, measured");
}
