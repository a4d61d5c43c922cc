#include "cli/attach.h"

#include <string.h>

#include "base/base64.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/json_repaired.h"

/* The model is told a file's name, but not the folders of this machine. */
static bool attach(json_t *parts, const char *path, bool is_image, struct error *err)
{
    struct buffer file = {0}, url = {0};
    const bool ok = file_read(path, &file, err);
    if (ok) {
        const char *last = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
        buffer_add_text(&url, is_image ? "data:image/*;base64," : "data:;base64,");
        base64_add(&url, file.data, file.length);
        json_array_append_new(parts, json_pack("{s:s, s:{s:o, s:o}}", "type", "file", "file", "filename",
                                               json_repaired(last), "file_data", json_text(&url)));
    }
    buffer_free(&file);
    buffer_free(&url);
    return ok;
}

bool attach_by_flags(json_t *parts, const struct arguments *args, struct error *err)
{
    for (size_t i = 0; i < json_array_size(args->mentions); i++) {
        const json_t *mention = json_array_get(args->mentions, i), *flag = json_array_get(mention, 0);
        const bool is_image = json_is_text(flag, "image");
        if ((is_image || json_is_text(flag, "file")) &&
            !attach(parts, json_string_value(json_array_get(mention, 1)), is_image, err))
            return false;
    }
    return true;
}

static bool begins_with_word(const char *line, const char *word)
{
    return strcspn(line, " ") == strlen(word) && strncmp(line, word, strlen(word)) == 0;
}

bool attach_is_command(const char *line)
{
    return begins_with_word(line, "/image") || begins_with_word(line, "/file");
}

/* A terminal writes a dropped file's path for a shell: in quotes, or with backslashes, and then a space. */
static void add_unquoted(struct buffer *path, const char *typed)
{
    const char *end = typed + strlen(typed);
    while (end > typed && end[-1] == ' ')
        end--;
    if (end - typed >= 2 && (*typed == '\'' || *typed == '"') && end[-1] == *typed) {
        buffer_add(path, typed + 1, (size_t)(end - typed - 2));
        return;
    }
    if (strncmp(typed, "~/", 2) == 0) {
        buffer_add_text(path, environment_or("HOME", "~"));
        typed++;
    }
    for (; typed < end; typed++) {
        typed += *typed == '\\' && typed + 1 < end;
        buffer_add_char(path, *typed);
    }
}

bool attach_by_command(json_t *parts, const char *line, struct error *err)
{
    const char *typed = line + strcspn(line, " ");
    typed += strspn(typed, " ");
    struct buffer path = {0};
    add_unquoted(&path, typed);
    const bool ok =
        path.length == 0 || strcmp(path.data, "-") == 0
            ? error_set(err, ERR_USAGE, "give the file's path after the command")
            : attach(parts, file_exists(typed) ? typed : path.data, begins_with_word(line, "/image"), err);
    buffer_free(&path);
    return ok;
}

void attach_to_message(json_t *parts, json_t *message)
{
    if (json_array_size(parts) == 0)
        return;
    json_array_append_new(parts,
                          json_pack("{s:s, s:O}", "type", "text", "text", json_member(message, "content")));
    json_object_set_new(message, "content", json_copy(parts));
    json_array_clear(parts);
}

bool attach_blame(struct error *err)
{
    static const char end_of_path[] = ".file_data: ";
    const struct error cause = *err;
    const char *found = strstr(cause.message, end_of_path);
    return found ? error_set(err, cause.code, "%s", found + strlen(end_of_path)) : false;
}
