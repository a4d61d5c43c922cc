/* `cairn score`: how likely a model finds each token of a text. */
#include <stdio.h>

#include "base/file.h"
#include "cli/input.h"
#include "cli/model_flags.h"
#include "request/answer.h"

static json_t *parse_ids(const char *text, struct error *err)
{
    static const char separators[] = ", \t\r\n[]";
    json_t *ids = json_array();
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators)) {
        const size_t length = strcspn(at, separators);
        if (strspn(at, "0123456789") < length) {
            error_set(err, ERR_USAGE,
                      "--ids takes token ids with commas between them, and \"%.*s\" is not one", (int)length,
                      at);
            json_decref(ids);
            return NULL;
        }
        json_array_append_new(ids, json_integer(strtoll(at, NULL, 10)));
        at += length;
    }
    if (json_array_size(ids) > 0)
        return ids;
    error_set(err, ERR_USAGE, "--ids is empty; give token ids with commas between them");
    json_decref(ids);
    return NULL;
}

static bool read_text(const char *path, struct buffer *text, struct error *err)
{
    return input_read_exact(path, text, err) &&
           (text->length > 0 || error_set(err, ERR_INVALID, "%s is empty, so there is nothing to score",
                                          file_display_name(path)));
}

static void print_score(const struct answer *answer, bool as_json)
{
    json_t *result = answer_as_score(answer);
    if (as_json) {
        print_json(result);
        return;
    }
    if (answer->n_prompt_logprobs)
        printf("perplexity %.4f over %zu tokens\n", json_real_value(json_object_get(result, "perplexity")),
               answer->n_prompt_logprobs);
    else
        puts("no perplexity: the first token is never scored");
    for (size_t i = 0; i < answer->ids.count; i++)
        printf("%s%d%s", i ? "," : "greedy ", answer->ids.ids[i], i + 1 == answer->ids.count ? "\n" : "");
    json_decref(result);
}

static bool score(const struct arguments *args, struct error *err)
{
    const char *file = flag_text(args, "file");
    const char *listed = flag_text(args, "ids");
    if (!file == !listed)
        return error_set(err, ERR_USAGE, "score needs exactly one of --file and --ids");
    struct flag_fields flags;
    flag_fields_open(&flags, &score_command, args, err);
    struct service_options options = service_options_read(&flags.fields);
    struct request r;
    request_init_score(&r, &flags.fields);
    options.ids_only = listed != NULL;

    struct buffer text = {0};
    struct answer answer = {0};
    bool ok = flag_fields_check(&flags);
    json_t *ids = ok && listed ? parse_ids(listed, err) : NULL;
    ok = ok && (file ? read_text(file, &text, err) : ids != NULL);
    struct service *s = ok ? service_open(args->operands[0], &options, err) : NULL;
    ok = s &&
         (file ? request_set_text(&r, s, buffer_text(&text), text.length, ENCODE_FRAME, err)
               : request_set_ids(&r, s, ids, err)) &&
         service_start(s, err) && answer_request(&answer, s, &r, NULL, NULL, err);
    if (ok)
        print_score(&answer, args->json);
    answer_free(&answer);
    request_free(&r);
    service_close(s);
    json_decref(ids);
    buffer_free(&text);
    flag_fields_close(&flags);
    return ok;
}

static const struct flag score_flags[] = {
    {"file", "PATH", "the text in this file; - is standard input"},
    {"ids", "1,2,3", "these token ids"},
    {"greedy", "N", "also give the next N most likely ids"},
    {0},
};

const struct command score_command = {
    .name = "score",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Print a text's perplexity, and with --json each token's log-probability",
    .flags = {score_flags, model_flags},
    .run = score,
};
