#include "text/tokenizer.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/utf8.h"
#include "text/json_reader.h"
#include "text/tokenizer/parts.h"

enum { MAX_TEXT_BYTES = 1 << 29 }; /* NFC may triple it, and the regex engine counts in ints */

static const struct tokenizer_format {
    const char *file;
    bool (*read)(struct tokenizer *t, const char *path, const struct buffer *text, struct error *err);
} formats[] = {
    {"tiktoken.model", read_tiktoken},
    {"tokenizer.json", read_tokenizer_json},
};

static struct tokenizer *open_file(const char *folder, const char *path,
                                   const struct tokenizer_format *format, struct error *err)
{
    struct tokenizer *t = xcalloc(1, sizeof *t);
    t->bpe.unknown_id = -1;
    char *config_path = xasprintf("%s/tokenizer_config.json", folder);
    t->config = file_is_listed(config_path) ? json_read_wide(config_path, err) : json_object();
    free(config_path);
    struct buffer text = {0};
    const bool ok = t->config && file_read_text(path, &text, err) &&
                    file_refuse_lfs_pointer(path, text.data, text.length, err) &&
                    format->read(t, path, &text, err);
    buffer_free(&text);
    if (ok)
        return t;
    tokenizer_close(t);
    return NULL;
}

struct tokenizer *tokenizer_open(const char *folder, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        char *path = xasprintf("%s/%s", folder, formats[i].file);
        const bool found = file_is_listed(path);
        struct tokenizer *t = found ? open_file(folder, path, &formats[i], err) : NULL;
        free(path);
        if (found)
            return t;
    }
    error_set(err, ERR_NOT_FOUND, "%s has no tokenizer; cairn needs tiktoken.model or tokenizer.json there",
              folder);
    return NULL;
}

void tokenizer_close(struct tokenizer *t)
{
    if (!t)
        return;
    added_set_free(&t->raw_added);
    added_set_free(&t->normalized_added);
    splitter_free(&t->splitter);
    bpe_free(&t->bpe);
    id_list_free(&t->frame_before);
    id_list_free(&t->frame_after);
    json_decref(t->config);
    free(t);
}

struct encoder {
    const struct tokenizer *t;
    bool with_control;
    struct bpe_scratch scratch;
    struct id_list *out;
    struct error *err;
};

static void encode_word(void *context, const char *word, size_t length)
{
    struct encoder *e = context;
    bpe_encode(&e->t->bpe, word, length, &e->scratch, e->out);
}

static bool encode_words(struct encoder *e, struct marked_text source)
{
    return splitter_run(&e->t->splitter, source.text, source.length, encode_word, e, e->err);
}

/* Encodes the tokens of `set`, and leaves the text around them to `encode_rest`. */
static bool encode_added(struct encoder *e, const struct added_set *set, struct marked_text source,
                         bool (*encode_rest)(struct encoder *e, struct marked_text rest))
{
    struct added_search search = {.set = set, .source = source, .with_control = e->with_control};
    for (;;) {
        struct marked_text before;
        const int32_t id = added_next(&search, &before);
        if (!encode_rest(e, before))
            return false;
        if (id < 0)
            return true;
        id_list_add(e->out, id);
    }
}

static bool encode_normalized(struct encoder *e, struct marked_text source)
{
    struct buffer text = {0}, foreign = {0};
    if (e->t->nfc)
        source = unicode_nfc(source, &text, &foreign);
    const bool ok = encode_added(e, &e->t->normalized_added, source, encode_words);
    buffer_free(&text);
    buffer_free(&foreign);
    return ok;
}

static bool encode(const struct tokenizer *t, struct marked_text source, bool with_control,
                   struct id_list *out, struct error *err)
{
    if (source.length > MAX_TEXT_BYTES)
        return error_set(err, ERR_NO_ROOM, "the text is longer than 512 MiB; tokenize it in parts");
    const size_t n_valid = utf8_valid_length(source.text, source.length);
    if (n_valid < source.length)
        return error_set(err, ERR_INVALID, "the text is not UTF-8 at byte %zu; convert it to UTF-8", n_valid);
    struct encoder e = {.t = t, .with_control = with_control, .out = out, .err = err};
    const bool ok = source.length == 0 || encode_added(&e, &t->raw_added, source, encode_normalized);
    bpe_scratch_free(&e.scratch);
    return ok;
}

bool tokenizer_encode(const struct tokenizer *t, const char *text, size_t length, unsigned flags,
                      struct id_list *out, struct error *err)
{
    if (flags & ENCODE_FRAME)
        id_list_extend(out, t->frame_before.ids, t->frame_before.count);
    if (!encode(t, (struct marked_text){text, NULL, length}, flags & ENCODE_CONTROL, out, err))
        return false;
    if (flags & ENCODE_FRAME)
        id_list_extend(out, t->frame_after.ids, t->frame_after.count);
    return true;
}

bool tokenizer_encode_marked(const struct tokenizer *t, const char *text, const char *foreign, size_t length,
                             struct id_list *out, struct error *err)
{
    return encode(t, (struct marked_text){text, foreign, length}, true, out, err);
}

int32_t tokenizer_size(const struct tokenizer *t)
{
    return (int32_t)t->bpe.vocabulary.count;
}

const char *tokenizer_bytes(const struct tokenizer *t, int32_t id, size_t *length)
{
    const struct vocabulary *v = &t->bpe.vocabulary;
    const bool known = vocabulary_kind(v, id) != TOKEN_UNUSED;
    *length = known ? v->tokens[id].length : 0;
    return known ? v->bytes.data + v->tokens[id].offset : "";
}

bool tokenizer_is_control(const struct tokenizer *t, int32_t id)
{
    return vocabulary_kind(&t->bpe.vocabulary, id) == TOKEN_CONTROL;
}

int32_t tokenizer_find_control(const struct tokenizer *t, const char *spelling)
{
    const struct vocabulary *v = &t->bpe.vocabulary;
    const size_t length = strlen(spelling);
    for (size_t id = 0; id < v->count; id++) {
        const struct token *token = &v->tokens[id];
        if (token->kind == TOKEN_CONTROL && token->length == length &&
            memcmp(v->bytes.data + token->offset, spelling, length) == 0)
            return (int32_t)id;
    }
    return -1;
}

bool tokenizer_cuts_long_words(const struct tokenizer *t)
{
    return t->cuts_long_words;
}

const json_t *tokenizer_config(const struct tokenizer *t)
{
    return t->config;
}
