/* `cairn verify`: records a trusted server's log-probabilities, and judges another server by them. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/json_repaired.h"
#include "base/path.h"
#include "base/utf8.h"
#include "cli/model_flags.h"
#include "cli/report_fields.h"
#include "gateway/verify/judge.h"
#include "gateway/verify/probes.h"
#include "gateway/verify/recording.h"

struct settings {
    struct subject_options subject;
    const char *record, *against, *probes;
    double tolerance;
    int long_tokens;
};

static bool refuse_flag(const struct arguments *args, const char *name, const char *mode, struct error *err)
{
    return !flag_text(args, name) || error_set(err, ERR_USAGE, "--%s goes only with --%s", name, mode);
}

static bool read_settings(struct settings *o, const struct arguments *args, struct error *err)
{
    const char *key = flag_text(args, "api-key");
    *o = (struct settings){.subject = {.url = args->operands[0],
                                       .api_key = key ? key : environment_or("CAIRN_API_KEY", NULL),
                                       .model = flag_text(args, "model")},
                           .record = flag_text(args, "record"),
                           .against = flag_text(args, "against"),
                           .probes = flag_text(args, "probes")};
    if (!o->record == !o->against || !*(o->record ? o->record : o->against))
        return error_set(
            err, ERR_USAGE,
            "verify needs either --record FILE, for a trusted server, or --against FILE, to judge one");
    struct flag_fields flags;
    flag_fields_open(&flags, &verify_command, args, err);
    o->subject.timeout_s = json_field_number(&flags.fields, "timeout", 0, 0.01, 1e7);
    o->tolerance = json_field_number(&flags.fields, "tolerance", -1, 0, 100);
    o->long_tokens =
        (int)json_field_int(&flags.fields, "long_context", DEFAULT_LONG_TOKENS, 0, MAX_LONG_TOKENS);
    if (o->long_tokens > 0 && o->long_tokens < MIN_LONG_TOKENS)
        json_field_fail(&flags.fields, "long_context", "must be at least %d, or 0 for none", MIN_LONG_TOKENS);
    if (o->subject.model &&
        utf8_valid_length(o->subject.model, strlen(o->subject.model)) < strlen(o->subject.model))
        json_field_fail(&flags.fields, "model", "must be UTF-8");
    const bool ok = flag_fields_check(&flags);
    flag_fields_close(&flags);
    if (o->record)
        return ok && refuse_flag(args, "tolerance", "against", err);
    return ok && refuse_flag(args, "probes", "record", err) &&
           refuse_flag(args, "long-context", "record", err);
}

/* Names and reasons come from a file or a server, and must not drive the terminal. */
static void print_text(const json_t *text, int width)
{
    struct buffer safe = {0};
    utf8_add_printable(&safe, json_string_value(text), json_string_length(text));
    for (size_t i = 0; i < safe.length; i++)
        if (safe.data[i] == '\n' || safe.data[i] == '\t')
            safe.data[i] = ' ';
    printf("%-*s", width, buffer_text(&safe));
    buffer_free(&safe);
}

static int name_width(const json_t *probes)
{
    size_t width = strlen("probe");
    for (size_t i = 0; i < json_array_size(probes); i++)
        width = MAX(width, json_string_length(json_member(json_array_get(probes, i), "name")));
    return (int)MIN(width, 64) + 2;
}

static void print_result(const json_t *probe, int width)
{
    static const char *const phases[] = {"prefill", "decode"};
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        const json_t *p = json_member(probe, phases[i]);
        if (!p)
            continue;
        print_text(json_member(probe, "name"), width);
        printf("%-8s%10.0f%9.4f%9.4f%9.4f%11.4f  %s\n", phases[i], number_of(p, "positions"),
               number_of(p, "median"), number_of(p, "p90"), number_of(p, "largest"),
               number_of(p, "deviation"), json_is_true(json_member(p, "ok")) ? "ok" : "too far");
    }
    if (!json_member(probe, "reason"))
        return;
    print_text(json_member(probe, "name"), width);
    fputs(json_is_text(json_member(probe, "result"), "failed") ? "FAILED: " : "skipped when recording: ",
          stdout);
    print_text(json_member(probe, "reason"), 0);
    putchar('\n');
}

static void print_report(const json_t *report)
{
    const json_t *probes = json_member(report, "probes");
    const int width = name_width(probes);
    printf("%-*s%-8s%10s%9s%9s%9s%11s\n", width, "probe", "phase", "positions", "median", "p90", "largest",
           "deviation");
    for (size_t i = 0; i < json_array_size(probes); i++)
        print_result(json_array_get(probes, i), width);
    if (json_is_true(json_member(report, "ok")))
        printf("\n%s, at a tolerance of %g\n", json_string_value(json_member(report, "summary")),
               number_of(report, "tolerance"));
}

static json_t *describe_recording(const json_t *recording, const char *path)
{
    const json_t *probes = json_member(recording, "probes");
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(probes); i++) {
        const json_t *probe = json_array_get(probes, i), *steps = json_member(probe, "steps");
        json_int_t n_tokens = 0;
        for (size_t j = 0; j < json_array_size(steps); j++)
            n_tokens += (json_int_t)json_array_size(
                json_member(json_member(json_array_get(steps, j), "reply"), "positions"));
        json_array_append_new(results, json_pack("{s:O, s:s, s:O?, s:I}", "name", json_member(probe, "name"),
                                                 "result", steps ? "recorded" : "skipped", "reason",
                                                 json_member(probe, "skipped"), "tokens", n_tokens));
    }
    return json_pack("{s:b, s:o, s:O?, s:o}", "ok", true, "path", json_repaired(path), "model",
                     json_member(recording, "model"), "probes", results);
}

static void print_recorded(const json_t *description)
{
    const json_t *probes = json_member(description, "probes");
    const int width = name_width(probes);
    for (size_t i = 0; i < json_array_size(probes); i++) {
        const json_t *probe = json_array_get(probes, i), *reason = json_member(probe, "reason");
        print_text(json_member(probe, "name"), width);
        if (reason) {
            fputs("skipped: ", stdout);
            print_text(reason, 0);
        } else {
            printf("%.0f tokens", number_of(probe, "tokens"));
        }
        putchar('\n');
    }
    fputs("\nrecorded in ", stdout);
    print_text(json_member(description, "path"), 0);
    putchar('\n');
}

/* A recording may take hours, so learn first whether it could be kept. */
static bool check_place(const char *path, struct error *err)
{
    uint64_t size_bytes;
    if (file_exists(path) && !path_file_size(path, &size_bytes))
        return error_set(err, ERR_IO, "cannot write %s: it is not a plain file", path);
    const char *slash = strrchr(path, '/');
    char *folder = slash ? xstrndup(path, (size_t)(slash - path) + 1) : xstrdup(".");
    const bool ok =
        path_make_parents(path, err) && (access(folder, W_OK) == 0 || path_cannot_write(path, err));
    free(folder);
    return ok;
}

static json_t *record(const struct settings *o, struct error *err)
{
    json_t *own = o->probes ? probes_read(o->probes, err) : NULL, *description = NULL;
    struct subject *s =
        (own || !o->probes) && check_place(o->record, err) ? subject_open(&o->subject, err) : NULL;
    json_t *recording = s ? recording_make(s, o->long_tokens, own, err) : NULL;
    if (recording && recording_write(recording, o->record, err))
        description = describe_recording(recording, o->record);
    json_decref(recording);
    subject_close(s);
    json_decref(own);
    return description;
}

static json_t *judge(const struct settings *o, struct error *err)
{
    json_t *recording = recording_read(o->against, err);
    struct subject *s = recording ? subject_open(&o->subject, err) : NULL;
    json_t *report = s ? judge_server(s, recording, o->tolerance, err) : NULL;
    subject_close(s);
    json_decref(recording);
    return report;
}

static bool verify(const struct arguments *args, struct error *err)
{
    struct settings o;
    if (!read_settings(&o, args, err))
        return false;
    json_t *result = o.record ? record(&o, err) : judge(&o, err);
    if (!result) {
        if (args->json && err->code != ERR_USAGE)
            print_json(json_pack("{s:b, s:o}", "ok", false, "error", json_repaired(err->message)));
        return false;
    }
    if (args->json)
        print_json(json_incref(result));
    else if (o.record)
        print_recorded(result);
    else
        print_report(result);
    fflush(stdout); /* before the verdict, which goes to standard error */
    const bool ok = json_is_true(json_member(result, "ok")) ||
                    error_set(err, ERR_NUMERIC, "%s", json_string_value(json_member(result, "summary")));
    json_decref(result);
    return ok;
}

static const struct flag verify_flags[] = {
    {"record", "FILE", "record this server, which you trust, in FILE"},
    {"against", "FILE", "judge this server by the recording in FILE"},
    {"long-context", "N", "tokens of the long probe, if the context allows; 0 for none (default: 8192)"},
    {"probes", "FILE", "also record your own probes, from this JSON file"},
    {"tolerance", "X", "the largest deviation that passes, in nats (default: 0.15 to 0.4, by the model)"},
    {"api-key", "KEY", "the server's key (default: CAIRN_API_KEY)"},
    {"model", "NAME", "the model to ask for (default: the first that the server lists)"},
    {"timeout", "X", "seconds for each request (default: 600, and one for each token of its prompt)"},
    {0},
};

const struct command verify_command = {
    .name = "verify",
    .operands = "URL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Record a trusted server's log-probabilities, or judge another server by them",
    .flags = {verify_flags},
    .run = verify,
};
