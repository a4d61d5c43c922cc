#include "protocol/pieces.h"

#include <stdio.h>
#include <string.h>

#include "request/media/file_part.h"
#include "text/json_reader.h"

struct origin origin_of(const struct json_fields *from, const char *key)
{
    struct origin origin;
    const int length = (int)strlen(from->path);
    if (key)
        snprintf(origin.text, sizeof origin.text, "%s%s", from->path, key);
    else
        snprintf(origin.text, sizeof origin.text, "%.*s", length > 0 ? length - 1 : 0, from->path);
    return origin;
}

const json_t *field_text(const struct json_fields *f, const char *key)
{
    json_field_require(f, key);
    return json_field_string(f, key, NULL) ? json_member(f->object, key) : NULL;
}

void field_refuse_type(const struct json_fields *f, const char *reason)
{
    const char *type = json_string_value(field_text(f, "type"));
    struct json_fields unsupported = *f;
    unsupported.code = ERR_UNSUPPORTED;
    if (type)
        json_field_fail(&unsupported, "type", "is \"%.80s\", %s", type, reason);
}

void parts_add(json_t *parts, const json_t *text)
{
    if (json_string_length(text) > 0)
        json_array_append_new(parts, json_pack("{s:s, s:O}", "type", "text", "text", text));
}

void parts_add_text(json_t *parts, const char *text)
{
    json_t *string = json_string(text);
    parts_add(parts, string);
    json_decref(string);
}

void parts_add_image(json_t *parts, const struct json_fields *from, const char *key)
{
    const json_t *data = field_text(from, key);
    if (data)
        json_array_append_new(parts, json_pack("{s:s, s:O, s:s}", "type", "image_url", "image_url", data,
                                               "origin", origin_of(from, key).text));
}

void parts_add_file(json_t *parts, const struct json_fields *from, const char *key, const char *name,
                    const char *type)
{
    const json_t *data = field_text(from, key);
    if (data)
        json_array_append_new(parts, json_pack("{s:s, s:{s:O, s:s*, s:s*}, s:s}", "type", "file", "file",
                                               "file_data", data, "filename", name, "format", type, "origin",
                                               origin_of(from, key).text));
}

void field_refuse_file_id(const struct json_fields *f)
{
    struct json_fields unsupported = *f;
    unsupported.code = ERR_UNSUPPORTED;
    json_field_fail(&unsupported, "file_id", FILE_ID_REFUSAL);
}

json_t *chosen_function(json_t *name)
{
    return json_pack("{s:s, s:{s:o*}}", "type", "function", "function", "name", name);
}

json_t *arguments_as_object(const struct buffer *arguments)
{
    struct error ignored;
    json_t *object = json_parse_wide(buffer_text(arguments), arguments->length, "", &ignored);
    return object ? object : json_object();
}
