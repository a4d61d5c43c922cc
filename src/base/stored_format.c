#include "base/stored_format.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/file.h"

bool stored_format_check(const char *what, int64_t version, int newest, struct error *err)
{
    return version <= newest ||
           error_set(err, ERR_UNSUPPORTED,
                     "%s has format %" PRId64 ", but this cairn reads up to %d; use a newer cairn", what,
                     version, newest);
}

bool stored_format_check_json(const char *what, const json_t *object, const char *key, int newest,
                              struct error *err)
{
    const double version = json_number_value(json_member(object, key));
    return version <= newest || stored_format_check(what, (int64_t)MIN(version, INT32_MAX), newest, err);
}

json_t *stored_format_read(const char *path, const char *key, int newest, struct error *err)
{
    json_t *object = json_read_object(path, err);
    if (stored_format_check_json(path, object, key, newest, err))
        return object;
    json_decref(object);
    return NULL;
}

bool stored_format_check_folder(const char *folder, int newest, struct error *err)
{
    char *path = xasprintf("%s/format", folder);
    struct buffer text = {0};
    struct error absent;
    const bool ok = !file_read_text(path, &text, &absent) ||
                    stored_format_check(folder, strtoll(buffer_text(&text), NULL, 10), newest, err);
    buffer_free(&text);
    free(path);
    return ok;
}
