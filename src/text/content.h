/* What a message is made of. A chat format never sees a file: its caller opens each one, and says which texts
 * and images stand for it. */
#pragma once

#include <stddef.h>

#include "base/json.h"

struct chat_image {
    int width, height;           /* before any resizing */
    int tile_rows, tile_columns; /* of the views that come before the view of the whole; often none */
};

/* At most one member is set. A plain string is one part. */
struct content_part {
    const json_t *text;
    const struct chat_image *image;
};

struct chat_file {
    const json_t *source; /* the item of a message's `content` that holds the file */
    struct content_part *parts;
    size_t n_parts;
};

/* In the request's order. */
struct chat_files {
    struct chat_file *files;
    size_t count;
};

/* Where a prompt has the one placeholder id that stands for all the tokens of a view. */
struct placeholder {
    size_t position;
    const struct chat_image *image;
    int view;
};

struct placeholders {
    struct placeholder *items;
    size_t count, capacity;
};
