/* Reads a byte-level BPE tokenizer.json. Nearly all of the file is the model's "vocab" and "merges".
 * A first pass builds a tree of everything else, and notes where those two lie; a second reads them
 * straight into their tables. */
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "text/json_reader.h"
#include "text/tokenizer/parts.h"

struct outline {
    json_t *root;
    struct json_reader vocab, merges; /* at those values; without text if they are absent */
};

static json_t *outline_model(struct json_reader *r, struct outline *outline)
{
    json_t *model = json_object();
    struct buffer key = {0};
    for (size_t i = 0; json_next_member(r, i, &key); i++) {
        const bool is_vocab = strcmp(key.data, "vocab") == 0;
        if (is_vocab || strcmp(key.data, "merges") == 0) {
            *(is_vocab ? &outline->vocab : &outline->merges) = *r;
            json_skip_value(r);
        } else {
            json_object_set_new(model, key.data, json_take_value(r));
        }
    }
    buffer_free(&key);
    return model;
}

static void outline_file(struct json_reader *r, struct outline *outline)
{
    struct buffer key = {0};
    for (size_t i = 0; json_next_member(r, i, &key); i++) {
        json_t *value = strcmp(key.data, "model") == 0 ? outline_model(r, outline) : json_take_value(r);
        json_object_set_new(outline->root, key.data, value);
    }
    buffer_free(&key);
}

/* The file writes each byte as a printable character: the printable ones of Latin-1 as themselves, and
 * the other 68, in order, from U+0100 on. Returns -1 for any other character. */
static int byte_written_as(int32_t c)
{
    if ((c > 0x20 && c < 0x7F) || (c > 0xA0 && c < 0x100 && c != 0xAD))
        return c;
    if (c >= 0x100 && c <= 0x120)
        return c - 0x100;
    if (c >= 0x121 && c <= 0x142)
        return c - 0x121 + 0x7F;
    return c == 0x143 ? 0xAD : -1;
}

/* Adds the bytes that `written` stands for. False if no bytes are written so, and no word can reach it. */
static bool add_written_bytes(struct buffer *bytes, const char *written, size_t length)
{
    for (size_t at = 0; at < length;) {
        const int byte = byte_written_as(utf8_next(written, length, &at));
        if (byte < 0)
            return false;
        buffer_add_char(bytes, (char)byte);
    }
    return true;
}

/* Also finds the id of the token named `unknown`. */
static void read_vocab(struct bpe *bpe, struct json_reader *r, const json_t *unknown,
                       const struct json_fields *model)
{
    struct buffer written = {0}, bytes = {0};
    for (size_t i = 0; *model->ok && json_next_member(r, i, &written); i++) {
        json_t *value = json_take_value(r);
        const json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        json_decref(value);
        buffer_truncate(&bytes, 0);
        if (id < 0 || id > MAX_TOKEN_ID)
            json_field_fail(model, "vocab", "must give \"%.80s\" an id from 0 to %d", written.data,
                            MAX_TOKEN_ID);
        else if (add_written_bytes(&bytes, written.data, written.length))
            vocabulary_set(&bpe->vocabulary, (int32_t)id, buffer_text(&bytes), bytes.length, TOKEN_ORDINARY);
        else
            vocabulary_set(&bpe->vocabulary, (int32_t)id, written.data, written.length, TOKEN_ADDED);
        if (json_is_text(unknown, written.data))
            bpe->unknown_id = (int32_t)id;
    }
    if (r->fault || !r->text)
        json_field_fail(model, "vocab", "must be an object");
    buffer_free(&written);
    buffer_free(&bytes);
    bpe_index(bpe);
}

/* Reads "left right" or ["left", "right"]. */
static bool take_pair(struct json_reader *r, struct buffer *left, struct buffer *right)
{
    if (json_peek(r) == '[')
        return json_next_item(r, 0) && json_take_string(r, left) && json_next_item(r, 1) &&
               json_take_string(r, right) && !json_next_item(r, 2);
    const char *space = json_take_string(r, left) ? memchr(left->data, ' ', left->length) : NULL;
    if (!space)
        return false;
    const size_t left_length = (size_t)(space - left->data);
    buffer_truncate(right, 0);
    buffer_add(right, space + 1, left->length - left_length - 1);
    buffer_truncate(left, left_length);
    return true;
}

/* False for a pair that no word can reach. A token that the vocabulary lacks gets -1. */
static bool look_up_pair(const struct vocabulary *v, const struct buffer *left, const struct buffer *right,
                         struct buffer *bytes, struct merge *merge)
{
    buffer_truncate(bytes, 0);
    if (!add_written_bytes(bytes, left->data, left->length))
        return false;
    const size_t cut = bytes->length;
    if (!add_written_bytes(bytes, right->data, right->length))
        return false;
    merge->left = vocabulary_find(v, buffer_text(bytes), cut);
    merge->right = vocabulary_find(v, buffer_text(bytes) + cut, bytes->length - cut);
    merge->result = vocabulary_find(v, buffer_text(bytes), bytes->length);
    return true;
}

static void read_merges(struct bpe *bpe, struct json_reader *r, const struct json_fields *model)
{
    struct buffer left = {0}, right = {0}, bytes = {0};
    struct merge *merges = NULL;
    size_t count = 0, capacity = 0;
    for (size_t i = 0; *model->ok && json_next_item(r, i); i++) {
        struct merge merge = {.rank = (uint32_t)i};
        if (!take_pair(r, &left, &right)) {
            json_field_fail(model, "merges", "must hold pairs of tokens, but entry %zu is not one", i);
        } else if (look_up_pair(&bpe->vocabulary, &left, &right, &bytes, &merge)) {
            if (merge.left < 0 || merge.right < 0 || merge.result < 0)
                json_field_fail(model, "merges", "joins \"%.80s\" and \"%.80s\", which vocab does not cover",
                                left.data, right.data);
            merges = xgrow(merges, &capacity, count + 1, sizeof *merges);
            merges[count++] = merge;
        }
    }
    if (r->fault)
        json_field_fail(model, "merges", "must be an array");
    if (*model->ok)
        bpe_set_merges(bpe, merges, count);
    free(merges);
    buffer_free(&left);
    buffer_free(&right);
    buffer_free(&bytes);
}

static void read_model_options(struct bpe *bpe, const struct json_fields *model)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    json_field_choice(model, "type", 0, (const char *[]){"BPE", NULL});
    if (json_field_bool(model, "byte_fallback", false))
        json_field_fail(model, "byte_fallback",
                        "is set, as for SentencePiece, but cairn reads only byte-level BPE");
    if (json_field_number(model, "dropout", 0, 0, 1) > 0)
        json_field_fail(model, "dropout", "is set, which is for training; make it null");
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (*json_field_string(model, affixes[i], ""))
            json_field_fail(model, affixes[i], "is set, but cairn reads only byte-level BPE");
    bpe->whole_words = json_field_bool(model, "ignore_merges", false);
    bpe->fuse_unknown = json_field_bool(model, "fuse_unk", false);
}

static void read_added_token(struct tokenizer *t, const struct json_fields *f)
{
    json_field_require(f, "id");
    json_field_require(f, "content");
    const struct added_token token = {
        .id = (int32_t)json_field_int(f, "id", 0, 0, MAX_TOKEN_ID),
        .control = json_field_bool(f, "special", false),
        .single_word = json_field_bool(f, "single_word", false),
        .lstrip = json_field_bool(f, "lstrip", false),
        .rstrip = json_field_bool(f, "rstrip", false),
    };
    const bool normalized = json_field_bool(f, "normalized", !token.control);
    struct marked_text spelling = {.text = json_field_string(f, "content", "")};
    if (!*f->ok)
        return;
    spelling.length = json_string_length(json_member(f->object, "content"));
    if (token.control || vocabulary_kind(&t->bpe.vocabulary, token.id) == TOKEN_UNUSED)
        vocabulary_set(&t->bpe.vocabulary, token.id, spelling.text, spelling.length,
                       token.control ? TOKEN_CONTROL : TOKEN_ADDED);
    struct buffer text = {0}, no_marks = {0};
    if (normalized && t->nfc)
        spelling = unicode_nfc(spelling, &text, &no_marks);
    added_set_add(normalized ? &t->normalized_added : &t->raw_added, spelling.text, spelling.length, token);
    buffer_free(&text);
}

static bool read_outline(struct tokenizer *t, struct outline *outline, struct error *err)
{
    bool ok = true;
    struct json_fields file = {.object = outline->root, .code = ERR_UNSUPPORTED, .ok = &ok, .err = err};
    json_field_require(&file, "model");
    struct json_fields model = json_field_object(&file, "model");
    read_model_options(&t->bpe, &model);
    read_stages(t, &file);

    file.code = model.code = ERR_CORRUPT;
    read_vocab(&t->bpe, &outline->vocab, json_member(model.object, "unk_token"), &model);
    read_merges(&t->bpe, &outline->merges, &model);
    const json_t *added = json_field_array(&file, "added_tokens");
    for (size_t i = 0; i < json_array_size(added) && ok; i++) {
        const struct json_fields token = json_field_item(&file, "added_tokens", i);
        read_added_token(t, &token);
    }
    return ok;
}

bool read_tokenizer_json(struct tokenizer *t, const char *path, const struct buffer *text, struct error *err)
{
    struct json_reader reader = {.text = buffer_text(text), .length = text->length};
    struct outline outline = {.root = json_object()};
    outline_file(&reader, &outline);
    const bool ok = json_reader_finish(&reader, path, err) &&
                    (read_outline(t, &outline, err) || error_prefix(err, "%s", path));
    json_decref(outline.root);
    return ok;
}
