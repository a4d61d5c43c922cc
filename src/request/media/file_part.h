/* The parts of a Chat Completions message that hold a file, in the spellings that clients use. */
#pragma once

#include "base/json.h"

#define FILE_ID_REFUSAL "is not supported: cairn stores no files; send the file itself, in base64"

struct file_part {
    const json_t *data; /* a string */
    const char *name;   /* may be NULL */
    const char *type;   /* the MIME type that is claimed beside the data; may be NULL */
    bool is_image;      /* by the client's word, so it is never taken as text */
    char path[160];     /* of `data` */
};

/* Takes any JSON value. */
bool part_holds_file(const json_t *part);

/* Refuses sound, video and the ids of stored files. */
bool file_part_read(struct file_part *out, const struct json_fields *part);
