#include "text/chat/images.h"

#include "base/alloc.h"

#define AROUND "<fake_token_around_image>"

/* The placeholder comes first. */
static const char *const spellings[][5] = {
    [WRAPPER_KIMI] = {"<|media_pad|>", "<|media_begin|>", "<|media_content|>", "<|media_end|>"},
    [WRAPPER_IDEFICS3] = {"<image>", AROUND},
};

struct image_marks image_marks_find(const struct tokenizer *tokenizer)
{
    struct image_marks marks = {.wrapper = WRAPPER_NONE, .placeholder = -1};
    for (int wrapper = WRAPPER_KIMI; wrapper <= WRAPPER_IDEFICS3 && marks.wrapper == WRAPPER_NONE;
         wrapper++) {
        bool has_all = true;
        for (const char *const *spelling = spellings[wrapper]; *spelling; spelling++) {
            const int32_t id = tokenizer_find_control(tokenizer, *spelling);
            has_all &= id >= 0;
            if (id >= 0)
                id_list_add(&marks.ids, id);
        }
        if (has_all) {
            marks.wrapper = wrapper;
            marks.placeholder = tokenizer_find_control(tokenizer, spellings[wrapper][0]);
        }
    }
    return marks;
}

static void spell_idefics3(struct buffer *text, const struct chat_image *image)
{
    for (int row = 1; row <= image->tile_rows; row++) {
        for (int column = 1; column <= image->tile_columns; column++)
            buffer_printf(text, AROUND "<row_%d_col_%d><image>", row, column);
        buffer_add_text(text, row < image->tile_rows ? "\n" : "\n\n");
    }
    buffer_add_text(text, AROUND "<global-img><image>" AROUND);
}

bool image_wrap(const struct image_marks *marks, const struct tokenizer *tokenizer,
                const struct chat_image *image, struct prompt *out, struct error *err)
{
    if (marks->wrapper == WRAPPER_NONE)
        return error_set(
            err, ERR_UNSUPPORTED,
            "this model's tokenizer lacks the control tokens that frame an image; send only text");
    struct buffer text = {0};
    if (marks->wrapper == WRAPPER_KIMI)
        buffer_printf(&text, "<|media_begin|>image %dx%d<|media_content|><|media_pad|><|media_end|>",
                      image->width, image->height);
    else
        spell_idefics3(&text, image);
    const size_t start = out->ids.count;
    const bool ok = tokenizer_encode(tokenizer, text.data, text.length, ENCODE_CONTROL, &out->ids, err);
    buffer_free(&text);

    struct placeholders *list = &out->placeholders;
    int view = 0;
    for (size_t at = start; at < out->ids.count; at++) {
        if (out->ids.ids[at] != marks->placeholder)
            continue;
        list->items = xgrow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
        list->items[list->count++] = (struct placeholder){at, image, view++};
    }
    return ok;
}
