/* What a tokenizer is made of. Text passes through the parts in this order:
 *
 *     raw added tokens -> NFC -> normalized added tokens -> splitter -> BPE -> frame
 *
 * Each file format has a reader, which fills a zeroed tokenizer from the text of its file. */
#pragma once

#include "base/json.h"
#include "text/tokenizer.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/splitter.h"

struct tokenizer {
    struct added_set raw_added;
    bool nfc;
    struct added_set normalized_added;
    struct splitter splitter;
    bool cuts_long_words;
    struct bpe bpe;
    struct id_list frame_before, frame_after;
    json_t *config; /* tokenizer_config.json; empty if there is none */
};

/* Both name `path` in their messages. The first takes the control tokens' names from t->config. */
bool read_tiktoken(struct tokenizer *t, const char *path, const struct buffer *text, struct error *err);
bool read_tokenizer_json(struct tokenizer *t, const char *path, const struct buffer *text, struct error *err);

/* The stages of tokenizer.json around its model: normalizer, pre_tokenizer, post_processor and decoder.
 * Failures go to `file`. */
void read_stages(struct tokenizer *t, const struct json_fields *file);
