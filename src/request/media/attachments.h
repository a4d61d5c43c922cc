/* The images and files in a Chat Completions body, turned into texts and picture sources.
 *
 * A file's own bytes say what it is. An image is one picture. A PDF is, for each page, a heading, its text
 * and its picture. Anything else must be plain text. Every error begins with the path of the field at fault.
 */
#pragma once

#include "request/meter.h"
#include "request/service.h"

/* Starts as `{0}`. */
struct attachments {
    struct chat_files files;
    size_t files_capacity;
    json_t *texts; /* an array that owns the texts of the files' parts */
    struct attached_source {
        struct source *source;
        size_t file;
    } * sources;
    size_t n_sources, sources_capacity;
    json_t *paths; /* of each file, for errors */
    struct file_usage usage;
};

bool body_has_attachments(const json_t *body);

/* Reads only the headers of images. The caller calls attachments_free after any outcome. */
bool attachments_read(struct attachments *out, const struct service *s, const json_t *body,
                      struct meter meter, struct error *err);
void attachments_free(struct attachments *a);

/* Whether the engine could encode every picture. This decodes images, and may wait at the gate. */
bool attachments_check(const struct attachments *a, const struct service *s, struct error *err);
