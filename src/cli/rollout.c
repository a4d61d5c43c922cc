/* `cairn rollout`: starts, shows, promotes or aborts a canary release, through a gateway's admin API. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/spelling.h"
#include "base/utf8.h"
#include "cli/model_flags.h"
#include "cli/report_fields.h"
#include "gateway/rollout/settings.h"
#include "net/access.h"
#include "net/http_client.h"
#include "net/url.h"

enum { MAX_REPLY_BYTES = 4 << 20, SHOWN_DECISIONS = 8, POLL_MS = 250, TIMEOUT_S = 30, RESTART_S = 60 };

static const struct flag common_flags[] = {
    {"gateway", "URL", "default: CAIRN_GATEWAY, or http://127.0.0.1:8080"},
    {"admin-token", "TOKEN", "default: CAIRN_ADMIN_TOKEN, which other users cannot see"},
    {"wait", NULL, "follow the rollout to its end, and fail if it is rolled back"},
    {0},
};

static const struct flag start_flags[] = {
    {"worker", "URL", "start: a replica of the new version; repeat it, or list several with commas"},
    {"launch", "yes|no", "start: whether the config's launcher starts them (default: if there are none)"},
    {"stable", "VERSION", "start: the version to replace, if several are serving"},
    {"steps", "LIST", "start: percentages of new conversations (default: 10,25,50)"},
    {"step-time", "X", "start: the least seconds in a step (default: 60)"},
    {"step-requests", "N", "start: the least requests of the canary in a step (default: 50)"},
    {"step-timeout", "X", "start: seconds after which an undecided step rolls back (default: never)"},
    {"ready-timeout", "X", "start: seconds for the canary to get ready (default: 3600)"},
    {"patience", "X", "start: seconds that it may be down, or over its memory (default: 30)"},
    {"move-after", "X", "start: seconds from promotion until old conversations move (default: 300)"},
    {"max-extra-errors", "X", "start: its rate of errors, less the stable version's (default: 0.02)"},
    {"max-first-token-ratio", "X",
     "start: its time to first token, over the stable version's (default: 1.25)"},
    {"max-token-time-ratio", "X", "start: likewise, its time per generated token (default: 1.25)"},
    {"max-memory-ratio", "X", "start: likewise, its memory (default: 1.2)"},
    {"risk", "X", "start: the chance of a wrong verdict on one measure (default: 0.01)"},
    {"verify", "FILE", "start: a recording of `cairn verify` that it must pass before any traffic"},
    {"verify-tolerance", "X", "start: as `cairn verify --tolerance`"},
    {0},
};

struct admin {
    char *url;
    struct http_client *client;
};

static bool collect(void *context, const struct http_reply *reply, const char *bytes, size_t length,
                    struct error *err)
{
    (void)reply;
    struct buffer *body = context;
    buffer_add(body, bytes, length);
    return body->length <= MAX_REPLY_BYTES ||
           error_set(err, ERR_INVALID, "the reply is too long for a gateway's");
}

static void explain_refusal(const struct admin *a, long status, const json_t *reply, struct error *err)
{
    const char *message = text_of(json_object_get(reply, "error"), "message");
    if (status == 401)
        error_set(err, ERR_INVALID, "%s wants its admin token; set CAIRN_ADMIN_TOKEN, or give --admin-token",
                  a->url);
    else if (*message && status != 404)
        error_set(err, ERR_INVALID, "%s", message);
    else
        error_set(err, ERR_INVALID, "%s answered with status %ld%s%s; is it a gateway, with an admin token?",
                  a->url, status, *message ? ": " : "", message);
}

/* Returns the rollout's status. `action` is NULL to ask for that alone. Only ERR_IO may pass by itself. */
static json_t *call(const struct admin *a, const char *action, const json_t *body, struct error *err)
{
    char *url = xasprintf("%s/admin/rollout%s%s", a->url, action ? "/" : "", action ? action : "");
    char *json = action ? json_dumps(body, JSON_COMPACT) : NULL;
    struct buffer text = {0};
    const struct http_request request = {.url = url,
                                         .json = json,
                                         .wants_any_body = true,
                                         .total_s = TIMEOUT_S,
                                         .on_body = collect,
                                         .context = &text};
    json_t *reply = NULL;
    if (action && !json) {
        error_set(err, ERR_USAGE, "the arguments must be UTF-8");
    } else if (http_send(a->client, &request, err) != HTTP_DONE) {
        err->code = ERR_IO;
        error_prefix(err, "no answer from the gateway (--gateway names another)");
    } else {
        const long status = http_last_reply(a->client)->status;
        reply = json_parse_object(buffer_text(&text), text.length, "the reply", err);
        if (status != 200 || !*text_of(reply, "state")) {
            explain_refusal(a, status, reply, err);
            json_decref(reply);
            reply = NULL;
        }
    }
    buffer_free(&text);
    free(json);
    free(url);
    return reply;
}

/* An item that is no number stays null, and the settings' reader says what it should be. */
static json_t *parse_steps(const char *text)
{
    json_t *steps = json_array();
    for (const char *at = text;; at++) {
        char *end;
        json_t *number = json_real(strtod(at, &end));
        const bool is_number = number && end != at;
        at = end + strspn(end, "% ");
        json_array_append(steps, is_number && (!*at || *at == ',') ? number : json_null());
        json_decref(number);
        if (*at != ',')
            return steps;
    }
}

static void add_lists(json_t *body, const struct arguments *args)
{
    json_object_del(body, "worker");
    json_object_set_new(body, "workers", flag_list(args, "worker"));
    if (flag_text(args, "steps"))
        json_object_set_new(body, "steps", parse_steps(flag_text(args, "steps")));
}

/* The flags are the fields of the admin API, and are checked here too, so that a message names the flag. */
static json_t *start_body(const struct arguments *args, struct error *err)
{
    struct flag_fields f;
    flag_fields_open(&f, &(struct command){.flags = {start_flags}}, args, err);
    add_lists(f.object, args);
    const int launch = json_field_choice(&f.fields, "launch", -1, (const char *const[]){"no", "yes", NULL});
    if (launch >= 0)
        json_object_set_new(f.object, "launch", json_boolean(launch));
    /* The gateway reads the file, and from another folder. If it is not here, it may be on that host. */
    char *recording = flag_text(args, "verify") ? realpath(flag_text(args, "verify"), NULL) : NULL;
    if (recording)
        json_object_set_new(f.object, "verify", json_string_nocheck(recording));
    free(recording);
    rollout_settings_read(&(struct rollout_settings){0}, &f.fields,
                          (const char *const[]){"workers", "launch", "stable", NULL});
    json_t *body = flag_fields_check(&f) ? json_incref(f.object) : NULL;
    flag_fields_close(&f);
    return body;
}

static bool check_action(const char *action, struct error *err)
{
    static const char *const actions[] = {"start", "status", "promote", "abort"};
    struct spelling guess = spelling_start(action, strlen(action));
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (strcmp(action, actions[i]) == 0)
            return true;
        spelling_consider(&guess, actions[i]);
    }
    if (guess.best)
        return error_set(err, ERR_USAGE, "rollout cannot \"%s\"; did you mean \"%s\"?", action, guess.best);
    return error_set(err, ERR_USAGE, "rollout cannot \"%s\"; give start, status, promote or abort", action);
}

static json_t *order_body(const struct arguments *args, struct error *err)
{
    const char *action = args->operands[0], *version = args->operands[1];
    const bool starts = strcmp(action, "start") == 0;
    if (!check_action(action, err))
        return NULL;
    if (starts ? !version : version && strcmp(action, "status") == 0) {
        error_set(err, ERR_USAGE, "%s",
                  starts ? "name the new version: cairn rollout start VERSION"
                         : "`cairn rollout status` takes no version");
        return NULL;
    }
    for (const struct flag *flag = start_flags; !starts && flag->name; flag++)
        if (flag_text(args, flag->name)) {
            error_set(err, ERR_USAGE, "--%s is only for `cairn rollout start`", flag->name);
            return NULL;
        }
    json_t *body = starts ? start_body(args, err) : json_object();
    if (body && version)
        json_object_set_new(body, "version", json_string_nocheck(version));
    return body;
}

static void add_decisions(struct buffer *out, const json_t *decisions)
{
    for (size_t i = MIN(json_array_size(decisions), SHOWN_DECISIONS); i-- > 0;) {
        const json_t *d = json_array_get(decisions, i);
        const time_t when = (time_t)MAX(MIN(number_of(d, "time"), 1e11), 0);
        struct tm local;
        char clock[32] = "";
        if (localtime_r(&when, &local))
            strftime(clock, sizeof clock, "%Y-%m-%d %H:%M:%S", &local);
        buffer_printf(out, "%s  %s: %s\n", clock, text_of(d, "action"), text_of(d, "reason"));
    }
}

static void print_status(const json_t *status)
{
    const json_t *measures = json_object_get(status, "measures"),
                 *decisions = json_object_get(status, "decisions");
    struct buffer out = {0}, printable = {0};
    if (*text_of(status, "to"))
        buffer_printf(&out, "%s -> %s: %s, at step %.0f of %zu, with %g%% of new conversations\n%s\n",
                      text_of(status, "from"), text_of(status, "to"), text_of(status, "state"),
                      number_of(status, "step"), json_array_size(json_object_get(status, "steps")),
                      100 * number_of(status, "share"), text_of(status, "reason"));
    else
        buffer_add_text(&out, "There is no rollout.\n");
    for (size_t i = 0; i < json_array_size(measures); i++)
        buffer_printf(&out, "  %-12s%s\n", text_of(json_array_get(measures, i), "verdict"),
                      text_of(json_array_get(measures, i), "text"));
    if (*text_of(status, "stable"))
        buffer_printf(&out, "The stable version is %s.\n", text_of(status, "stable"));
    buffer_add_text(&out, json_array_size(decisions) ? "\n" : "");
    add_decisions(&out, decisions);
    utf8_add_printable(&printable, out.data, out.length);
    fputs(buffer_text(&printable), stdout);
    buffer_free(&printable);
    buffer_free(&out);
}

static bool has_ended(const json_t *status)
{
    const char *state = text_of(status, "state");
    return strcmp(state, "idle") == 0 || strcmp(state, "promoted") == 0 || strcmp(state, "rolled_back") == 0;
}

static void log_news(const json_t *earlier, const json_t *later)
{
    const json_t *last = json_array_get(json_object_get(earlier, "decisions"), 0);
    const json_t *decisions = json_object_get(later, "decisions");
    size_t n_new = 0;
    while (n_new < json_array_size(decisions) && !json_equal(json_array_get(decisions, n_new), last))
        n_new++;
    while (n_new-- > 0)
        log_note("%s: %s", text_of(json_array_get(decisions, n_new), "action"),
                 text_of(json_array_get(decisions, n_new), "reason"));
}

/* Replaces the status until the rollout has ended. The gateway may restart meanwhile. */
static bool follow(const struct admin *a, json_t **status, struct error *err)
{
    for (double heard_s = clock_seconds(); !has_ended(*status);) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
        json_t *later = call(a, NULL, NULL, err);
        if (!later && (err->code != ERR_IO || clock_seconds() - heard_s > RESTART_S))
            return false;
        if (!later)
            continue;
        heard_s = clock_seconds();
        const bool is_same = number_of(later, "started") == number_of(*status, "started");
        if (is_same)
            log_news(*status, later);
        json_decref(*status);
        *status = later;
        if (!is_same)
            return error_set(err, ERR_INVALID,
                             "the gateway no longer has this rollout; see `cairn rollout status`");
    }
    return true;
}

static bool give_order(const struct admin *a, const struct arguments *args, const json_t *body,
                       struct error *err)
{
    const char *action = args->operands[0];
    const bool waits = flag_text(args, "wait");
    json_t *status = call(a, strcmp(action, "status") == 0 ? NULL : action, body, err);
    if (status && *text_of(status, "state_error"))
        log_warning("the rollout would not survive a restart: %s", text_of(status, "state_error"));
    else if (status && strcmp(action, "start") == 0 && !*text_of(status, "state_file"))
        log_warning("the rollout would not survive a restart: the gateway has no --state-dir");
    bool ok = status && (!waits || follow(a, &status, err));
    if (ok && args->json)
        print_json(json_incref(status));
    else if (ok)
        print_status(status);
    if (ok && waits && *text_of(status, "cause") && strcmp(action, "abort") != 0)
        ok = error_set(err, ERR_INVALID, "%s was rolled back: %s", text_of(status, "to"),
                       text_of(status, "reason"));
    json_decref(status);
    return ok;
}

static bool rollout(const struct arguments *args, struct error *err)
{
    const char *given = flag_text(args, "gateway"), *token = flag_text(args, "admin-token");
    token = token ? token : environment_or("CAIRN_ADMIN_TOKEN", NULL);
    struct admin a = {.url =
                          url_base(given ? given : environment_or("CAIRN_GATEWAY", "http://127.0.0.1:8080"))};
    json_t *body = order_body(args, err);
    bool ok = body != NULL;
    if (ok && !a.url)
        ok = error_set(err, ERR_USAGE, "%s must be a URL such as http://127.0.0.1:8080",
                       given ? "--gateway" : "CAIRN_GATEWAY");
    ok = ok && access_check_key_form(token, "the admin token", err);
    if (ok) {
        /* A proxy has no business with the token, and cannot reach this host. */
        a.client = http_client_new(&(struct http_options){
            .token = token, .token_url = a.url, .is_direct = url_is_loopback(a.url), .timeout_s = TIMEOUT_S});
        ok = give_order(&a, args, body, err);
        http_client_free(a.client);
    }
    json_decref(body);
    free(a.url);
    return ok;
}

const struct command rollout_command = {
    .name = "rollout",
    .operands = "start|status|promote|abort [VERSION]",
    .min_operands = 1,
    .max_operands = 2,
    .summary = "Release a new version through a gateway, as a canary",
    .flags = {common_flags, start_flags},
    .run = rollout,
};
