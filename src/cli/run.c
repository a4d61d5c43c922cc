/* `cairn run`: one answer, or a chat. */
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/utf8.h"
#include "cli/attach.h"
#include "cli/input.h"
#include "cli/model_flags.h"
#include "cli/terminal.h"
#include "request/answer.h"

struct conversation {
    const struct arguments *args;
    struct service *service;
    struct flag_fields flags;
    json_t *body;  /* a Chat Completions request with the turns so far; NULL for plain text */
    json_t *files; /* the parts that will open the next message */
    bool interactive;
};

static json_t *messages_of(const struct conversation *c)
{
    return json_object_get(c->body, "messages");
}

static bool add_message(struct conversation *c, const char *role, const char *text, size_t length,
                        struct error *err)
{
    const size_t valid = utf8_valid_length(text, length);
    if (valid < length)
        return error_set(err, ERR_INVALID,
                         "the %s's text is not UTF-8 at byte %zu; convert it, as iconv does", role, valid);
    json_array_append_new(messages_of(c), json_pack("{s:s, s:s%}", "role", role, "content", text, length));
    return true;
}

static void keep_messages(struct conversation *c, size_t count)
{
    while (json_array_size(messages_of(c)) > count)
        json_array_remove(messages_of(c), json_array_size(messages_of(c)) - 1);
}

static bool begin_conversation(struct conversation *c, struct error *err)
{
    const struct service *s = c->service;
    const char *system = flag_text(c->args, "system");
    if (s->reads_bytes) {
        log_note(
            "this model has no tokenizer, so the prompt's bytes are its ids, and the reply is shown as ids");
        return true;
    }
    if (!service_has_tokenizer(s, err))
        return false;
    const bool base_model = !s->chat && s->chat_error.code == ERR_NOT_FOUND && !system;
    if (base_model && !flag_text(c->args, "raw"))
        log_note("this model has no chat template, so it continues the text as it is");
    if (base_model || flag_text(c->args, "raw"))
        return true;
    c->body = json_pack("{s:[], s:O*}", "messages", "reasoning_effort",
                        json_object_get(c->flags.object, "reasoning_effort"));
    return service_has_chat(s, err) && (!system || add_message(c, "system", system, strlen(system), err));
}

static bool make_request(struct conversation *c, const struct buffer *text, struct request *r,
                         struct error *err)
{
    static const char *const random_flags[] = {"temperature", "top-k", "top-p", "min-p", "seed", NULL};
    const struct service *s = c->service;
    request_init(r, s, &c->flags.fields);
    bool wants_chance = s->sampling_is_advised;
    for (const char *const *name = random_flags; *name; name++)
        wants_chance |= flag_text(c->args, *name) != NULL;
    if (!wants_chance)
        r->sampling.temperature = 0;
    if (!c->body && json_array_size(c->files) > 0) {
        json_array_clear(c->files); /* or a chat's later messages would fail too */
        return error_set(err, ERR_UNSUPPORTED,
                         "images and files need a model with a chat format, and no --raw");
    }
    if (!c->body)
        return request_set_text(r, s, buffer_text(text), text->length, ENCODE_FRAME | ENCODE_CONTROL, err);
    if (!add_message(c, "user", buffer_text(text), text->length, err))
        return false;
    attach_to_message(c->files, json_array_get(messages_of(c), json_array_size(messages_of(c)) - 1));
    return request_set_chat(r, s, c->body, err) || attach_blame(err);
}

static void remember_reply(struct conversation *c, const struct answer *answer)
{
    json_t *message = json_pack("{s:s, s:o}", "role", "assistant", "content", json_text(&answer->content));
    if (answer->reasoning.length)
        json_object_set_new(message, "reasoning_content", json_text(&answer->reasoning));
    json_array_append_new(messages_of(c), message);
}

static bool take_turn(struct conversation *c, const struct buffer *text, struct error *err)
{
    struct request r;
    struct answer answer = {0};
    bool ok = make_request(c, text, &r, err) && (c->service->engine || service_start(c->service, err));
    if (ok) {
        struct reply_printer printer = {
            .silent = c->args->json, .interruptible = c->interactive, .shows_ids = c->service->reads_bytes};
        reply_printer_begin(&printer);
        ok = answer_request(&answer, c->service, &r, reply_printer_observe, &printer, err);
        reply_printer_end(&printer);
    }
    if (ok && c->args->json)
        print_json(answer_as_reply(&answer, &r));
    else if (ok && answer.reason == FINISH_LENGTH && !flag_text(c->args, "max-tokens"))
        log_warning("the reply was cut short, because the context of %d tokens is full",
                    c->service->budget.context_tokens);
    if (ok && c->body)
        remember_reply(c, &answer);
    answer_free(&answer);
    request_free(&r);
    return ok;
}

static bool chat(struct conversation *c, struct error *err)
{
    if (!service_start(c->service, err))
        return false;
    log_note("end a line with \\ to go on; Ctrl-C stops a reply, /clear forgets the chat, and Ctrl-D leaves");
    log_note("/image PATH or /file PATH adds one to your next message");
    const size_t n_opening = json_array_size(messages_of(c));
    struct buffer text = {0};
    while (terminal_read_message(&text) && strcmp(buffer_text(&text), "/exit") != 0) {
        const size_t n_before = json_array_size(messages_of(c));
        struct error failure;
        if (strcmp(buffer_text(&text), "/clear") == 0) {
            keep_messages(c, n_opening);
            json_array_clear(c->files);
        } else if (attach_is_command(buffer_text(&text))) {
            if (!attach_by_command(c->files, buffer_text(&text), &failure))
                log_error("%s", failure.message);
        } else if (text.length && !take_turn(c, &text, &failure)) {
            const bool chat_is_full = failure.code == ERR_TOO_LONG && n_before > n_opening;
            log_error("%s%s", failure.message, chat_is_full ? "; /clear forgets the earlier turns" : "");
            keep_messages(c, n_before);
        }
    }
    buffer_free(&text);
    return true;
}

/* Standard input is read only when it is the prompt, so a script's own input is never eaten. */
static bool read_prompt(const struct arguments *args, struct buffer *text, struct error *err)
{
    const char *operand = args->operands[1];
    if (operand && strcmp(operand, "-") != 0)
        buffer_add_text(text, operand);
    else if (!(flag_text(args, "raw") ? input_read_exact : input_read_message)("-", text, err))
        return false;
    return text->length > 0 ||
           error_set(err, ERR_USAGE, "the prompt is empty; give one after MODEL, or on standard input");
}

/* Reads the flags that each request will read again, so that a bad one is found before a download. */
static bool check_request_flags(struct flag_fields *flags)
{
    request_init(&(struct request){0}, &(struct service){0}, &flags->fields);
    json_field_choice(
        &flags->fields, "reasoning_effort", 0,
        (const char *const[]){"none", "minimal", "low", "medium", "high", "xhigh", "max", NULL});
    return flag_fields_check(flags);
}

static bool run(const struct arguments *args, struct error *err)
{
    if (flag_text(args, "raw") && (flag_text(args, "system") || flag_text(args, "reasoning-effort")))
        return error_set(
            err, ERR_USAGE,
            "--raw leaves out the chat format, so it cannot go with --system or --reasoning-effort");
    struct conversation c = {
        .args = args, .files = json_array(), .interactive = !args->operands[1] && isatty(STDIN_FILENO)};
    flag_fields_open(&c.flags, &run_command, args, err);
    struct service_options options = service_options_read(&c.flags.fields);
    options.with_files = options.with_images =
        c.interactive || flag_text(args, "image") || flag_text(args, "file");

    struct buffer text = {0};
    if (check_request_flags(&c.flags) && attach_by_flags(c.files, args, err) &&
        (c.interactive || read_prompt(args, &text, err)))
        c.service = service_open(args->operands[0], &options, err);
    const bool ok = c.service && begin_conversation(&c, err) &&
                    (c.interactive ? chat(&c, err) : take_turn(&c, &text, err));
    buffer_free(&text);
    json_decref(c.body);
    json_decref(c.files);
    service_close(c.service);
    flag_fields_close(&c.flags);
    return ok;
}

static const struct flag run_flags[] = {
    {"system", "TEXT", "a system message"},
    {"image", "FILE", "a picture to show; may be repeated"},
    {"file", "FILE", "a PDF, a text file or a picture to show; may be repeated"},
    {"reasoning-effort", "LEVEL", "for a model that thinks first: none, low, high or max"},
    {"raw", NULL, "continue the prompt as it is, without the chat format"},
    {"max-tokens", "N", "the longest reply (default: until the context is full)"},
    {"temperature", "X", "0 is greedy (default: the model's advice, or else greedy)"},
    {"top-k", "N", "choose among the N likeliest tokens"},
    {"top-p", "X", "choose among the likeliest tokens that add up to X"},
    {"min-p", "X", "leave out tokens less than X times as likely as the best"},
    {"presence-penalty", "X", "take X from the logit of each token already generated"},
    {"frequency-penalty", "X", "take X for each time that it was generated"},
    {"repetition-penalty", "X", "divide the logits of tokens already seen by X"},
    {"seed", "N", "makes sampling repeatable"},
    {"ignore-eos", NULL, "go on past the end of the reply"},
    {0},
};

const struct command run_command = {
    .name = "run",
    .operands = "MODEL [PROMPT]",
    .min_operands = 1,
    .max_operands = 2,
    .summary = "Answer PROMPT or standard input, or else chat",
    .flags = {run_flags, draft_flags, model_flags},
    .run = run,
};
