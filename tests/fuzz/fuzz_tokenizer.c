/* A folder's tokenizer and chat template. What opens then encodes the section "text", and renders a chat. */
#include "invariants.h"
#include "models.h"
#include "support/check.h"
#include "text/tokenizer/parts.h"

static void check_known(const struct tokenizer *t, const struct id_list *ids)
{
    for (size_t i = 0; i < ids->count; i++)
        REQUIRE(ids->ids[i] >= 0 && ids->ids[i] < tokenizer_size(t));
}

/* A file may make a control token of the only id that a byte can have. */
static void check_only_text(const struct tokenizer *t, const struct id_list *ids)
{
    for (size_t i = 0; i < ids->count; i++) {
        bool is_for_a_byte = ids->ids[i] == t->bpe.unknown_id;
        for (int byte = 0; byte < 256; byte++)
            is_for_a_byte |= ids->ids[i] == t->bpe.byte_ids[byte];
        REQUIRE(is_for_a_byte || !tokenizer_is_control(t, ids->ids[i]));
    }
}

/* tokenizer.json may drop bytes, spaces and whole words, so only tiktoken.model promises this. */
static void check_round_trip(const struct tokenizer *t, const struct id_list *ids, const struct section *text)
{
    size_t at = 0;
    for (size_t i = 0, length; i < ids->count; i++, at += length) {
        const char *bytes = tokenizer_bytes(t, ids->ids[i], &length);
        REQUIRE(length <= text->length - at && memcmp(bytes, text->data + at, length) == 0);
    }
    REQUIRE(at == text->length);
}

static void check_encoding(const struct tokenizer *t, const struct section *text)
{
    struct error err = {0};
    struct id_list plain = {0}, control = {0}, marked = {0};
    char *foreign = memset(xmalloc(text->length), 1, text->length);
    if (succeeded(tokenizer_encode(t, text->data, text->length, ENCODE_PLAIN, &plain, &err), &err) &&
        succeeded(tokenizer_encode(t, text->data, text->length, ENCODE_CONTROL, &control, &err), &err) &&
        succeeded(tokenizer_encode_marked(t, text->data, foreign, text->length, &marked, &err), &err)) {
        REQUIRE(is_utf8(text->data, text->length));
        check_known(t, &plain);
        check_known(t, &control);
        check_known(t, &marked);
        check_only_text(t, &marked);
        check_only_text(t, &plain);
        if (t->cuts_long_words) {
            check_round_trip(t, &plain, text);
            check_round_trip(t, &control, text);
        }
        fuzz_got_through = true;
    }
    free(foreign);
    id_list_free(&plain);
    id_list_free(&control);
    id_list_free(&marked);
}

static void check_chat(const struct tokenizer *t, const char *folder)
{
    struct error err = {0};
    struct chat_format *format = chat_format_open(folder, t, &err);
    if (!succeeded(format, &err))
        return;
    json_t *request = json_pack("{s:[{s:s, s:s}]}", "messages", "role", "user", "content", "abc");
    struct prompt prompt = {0};
    err = (struct error){0};
    if (succeeded(chat_render(format, request, (struct chat_files){0}, &prompt, &err), &err))
        check_known(t, &prompt.ids);
    prompt_free(&prompt);
    json_decref(request);
    chat_format_close(format);
}

void fuzz(const struct input *in)
{
    char *folder = folder_of_input(in);
    struct error err = {0};
    struct tokenizer *t = tokenizer_open(folder, &err);
    if (succeeded(t, &err)) {
        check_encoding(t, input_find(in, "text"));
        check_chat(t, folder);
    }
    tokenizer_close(t);
    scratch_folder_free(folder);
}
