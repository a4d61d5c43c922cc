/* The inside of a chat format, which rendering and reply parsing share. */
#pragma once

#include "text/chat/images.h"
#include "text/chat/templated.h"
#include "text/chat/xtml.h"

struct chat_format {
    const struct tokenizer *tokenizer;
    bool is_kimi;
    struct xtml_marks marks;         /* if is_kimi */
    struct templated_chat templated; /* otherwise */
    struct image_marks images;
    int32_t end_id; /* ends a reply; -1 if the format names none */
};
