/* The ids that a model expects around an image. With P for a placeholder, and F for
 * <fake_token_around_image>:
 *
 *     Kimi       <|media_begin|>image 640x480<|media_content|>P<|media_end|>
 *     Idefics3   F<row_1_col_1>P F<row_1_col_2>P \n ... \n F<global-img>P F */
#pragma once

#include "text/chat.h"

struct image_marks {
    enum { WRAPPER_NONE, WRAPPER_KIMI, WRAPPER_IDEFICS3 } wrapper;
    int32_t placeholder;
    struct id_list ids; /* that only a wrapper may hold */
};

/* There is a wrapper only if all its marks are control tokens, which no client can spell. The caller frees
 * `ids`. */
struct image_marks image_marks_find(const struct tokenizer *tokenizer);

/* Adds an image to the prompt's ids and placeholders. */
bool image_wrap(const struct image_marks *marks, const struct tokenizer *tokenizer,
                const struct chat_image *image, struct prompt *out, struct error *err);
