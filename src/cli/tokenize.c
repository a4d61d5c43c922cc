/* `cairn tokenize`: the ids of a text or of a chat request. Reads no weights. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "checkpoint/hub.h"
#include "cli/command.h"
#include "cli/input.h"
#include "request/media/attachments.h"
#include "request/request.h"

static bool encode_request(const char *folder, const char *path, const struct buffer *text,
                           struct id_list *out, struct error *err)
{
    const char *what = file_display_name(path);
    json_t *body = chat_parse_request(buffer_text(text), text->length, what, err);
    struct service *s = body ? service_open_for_prompts(folder, body_has_attachments(body), err) : NULL;
    struct request r = {0};
    const bool ok = s && (request_render_chat(&r, s, body, err) || error_prefix(err, "%s", what));
    id_list_extend(out, r.prompt.ids, r.prompt.count);
    request_free(&r);
    service_close(s);
    json_decref(body);
    return ok;
}

static bool encode_text(const char *folder, bool with_control, const struct buffer *text, struct id_list *out,
                        struct error *err)
{
    struct tokenizer *tokenizer = tokenizer_open(folder, err);
    const unsigned flags = ENCODE_FRAME | (with_control ? ENCODE_CONTROL : ENCODE_PLAIN);
    const bool ok =
        tokenizer && tokenizer_encode(tokenizer, buffer_text(text), text->length, flags, out, err);
    tokenizer_close(tokenizer);
    return ok;
}

static bool encode(const struct arguments *args, const struct buffer *text, struct id_list *out,
                   struct error *err)
{
    char *folder = model_locate(args->operands[0], flag_text(args, "revision"), FILES_TEXT, err);
    const char *request_path = flag_text(args, "request");
    const bool ok =
        folder && (request_path ? encode_request(folder, request_path, text, out, err)
                                : encode_text(folder, flag_text(args, "control") != NULL, text, out, err));
    free(folder);
    return ok;
}

static bool read_input(const struct arguments *args, struct buffer *input, struct error *err)
{
    const char *text = flag_text(args, "text"), *file = flag_text(args, "file");
    const char *request = flag_text(args, "request");
    if ((text != NULL) + (file != NULL) + (request != NULL) != 1)
        return error_set(err, ERR_USAGE, "tokenize needs exactly one of --text, --file and --request");
    if (request && flag_text(args, "control"))
        return error_set(err, ERR_USAGE,
                         "--control is for --text and --file; a request's text is always plain");
    if (!text)
        return file ? input_read_exact(file, input, err) : file_read_text(request, input, err);
    buffer_add_text(input, text);
    return true;
}

static void print_ids(const struct id_list *list, bool as_json)
{
    if (as_json) {
        print_json(json_pack("{s:o, s:I}", "ids", json_ids(list), "count", (json_int_t)list->count));
        return;
    }
    for (size_t i = 0; i < list->count; i++)
        printf(i ? ",%d" : "%d", list->ids[i]);
    putchar('\n');
}

static bool tokenize(const struct arguments *args, struct error *err)
{
    struct buffer input = {0};
    struct id_list ids = {0};
    const bool ok = read_input(args, &input, err) && encode(args, &input, &ids, err);
    if (ok)
        print_ids(&ids, args->json);
    id_list_free(&ids);
    buffer_free(&input);
    return ok;
}

static const struct flag tokenize_flags[] = {
    {"text", "STRING", "this text"},
    {"file", "PATH", "the text in this file; - is standard input"},
    {"request", "PATH", "the prompt for this Chat Completions body; - is standard input"},
    {"control", NULL, "read the spelling of a control token as that token"},
    {"revision", "NAME", "a branch, tag or commit of a hub model"},
    {0},
};

const struct command tokenize_command = {
    .name = "tokenize",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Print the token ids of a text or of a chat request",
    .flags = {tokenize_flags},
    .run = tokenize,
};
