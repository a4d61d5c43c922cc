#include "request/media/file_part.h"

#include <stdio.h>

#include "base/alloc.h"

enum kind { KIND_IMAGE, KIND_FILE, KIND_SOUND, KIND_VIDEO };

/* A part's type is also the name of the member that holds its file. */
static const struct part_type {
    const char *name;
    enum kind kind;
} types[] = {{"image_url", KIND_IMAGE},   {"image", KIND_IMAGE},       {"file", KIND_FILE},
             {"input_audio", KIND_SOUND}, {"audio_url", KIND_SOUND},   {"audio", KIND_SOUND},
             {"video_url", KIND_VIDEO},   {"input_video", KIND_VIDEO}, {"video", KIND_VIDEO}};

/* Some clients leave the type out. */
static const struct part_type *type_of(const json_t *part)
{
    const json_t *type = json_member(part, "type");
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (type ? json_is_text(type, types[i].name) : json_member(part, types[i].name) != NULL)
            return &types[i];
    return NULL;
}

bool part_holds_file(const json_t *part)
{
    return type_of(part) != NULL;
}

static void take_data(struct file_part *out, const struct json_fields *f, const char *key)
{
    if (json_field_require(f, key) && json_field_string(f, key, NULL))
        out->data = json_member(f->object, key);
    snprintf(out->path, sizeof out->path, "%s%.16s", f->path, key);
}

static void read_image(struct file_part *out, const struct json_fields *part, const char *key)
{
    if (!json_member(part->object, key) && json_member(part->object, "url"))
        key = "url";
    if (!json_member(part->object, key))
        key = "image_url";
    if (json_is_object(json_member(part->object, key))) {
        const struct json_fields image = json_field_object(part, key);
        take_data(out, &image, "url");
    } else {
        take_data(out, part, key);
    }
}

static void read_file(struct file_part *out, const struct json_fields *part)
{
    json_field_require(part, "file");
    struct json_fields file = json_field_object(part, "file");
    out->name = json_field_string(&file, "filename", NULL);
    out->type = json_field_string(&file, "format", NULL);
    if (json_member(file.object, "file_id") && !json_member(file.object, "file_data")) {
        file.code = ERR_UNSUPPORTED;
        json_field_fail(&file, "file_id", FILE_ID_REFUSAL);
    }
    take_data(out, &file, "file_data");
}

bool file_part_read(struct file_part *out, const struct json_fields *part)
{
    const struct part_type *type = type_of(part->object);
    struct json_fields unsupported = *part;
    unsupported.code = ERR_UNSUPPORTED;
    *out = (struct file_part){.is_image = type->kind == KIND_IMAGE};
    if (type->kind == KIND_IMAGE)
        read_image(out, part, type->name);
    else if (type->kind == KIND_FILE)
        read_file(out, part);
    else
        json_field_fail(&unsupported, type->name, "is not supported: cairn reads no %s",
                        type->kind == KIND_SOUND ? "audio; send a transcript"
                                                 : "video; send frames as images");
    return *part->ok;
}
