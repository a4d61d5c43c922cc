#include "gateway/verify/subject.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "gateway/verify/transcript.h"
#include "net/access.h"
#include "net/http_client.h"
#include "net/url.h"

enum {
    MAX_REPLY_BYTES = 1 << 28, /* the scores of a million tokens take a third of it */
    MAX_TRIES = 5,
    MAX_PAUSE_S = 5,
    GREETING_S = 30,
    /* A request gets this long, and about a second more for each token that it holds. */
    BASE_TIMEOUT_S = 600,
    BYTES_A_TOKEN = 4,
};

static bool take_body(void *context, const struct http_reply *reply, const char *bytes, size_t length,
                      struct error *err)
{
    (void)reply;
    struct buffer *body = context;
    if (body->length + length > MAX_REPLY_BYTES)
        return error_set(err, ERR_NUMERIC, "the reply is larger than %d MiB", MAX_REPLY_BYTES >> 20);
    buffer_add(body, bytes, length);
    return true;
}

static bool is_cancelled(const struct subject *s)
{
    return s->options.cancelled && *s->options.cancelled;
}

static bool is_busy(long status)
{
    return status == 429 || status == 503;
}

static bool explain_status(const struct subject *s, long status, const struct buffer *body, struct error *err)
{
    if (status == 401)
        return error_set(err, ERR_INVALID, "%s %s; give its key with --api-key or CAIRN_API_KEY", s->url,
                         s->options.api_key ? "refused the API key" : "wants an API key");
    json_t *reply = json_loadb(buffer_text(body), body->length, 0, NULL);
    const char *message = reply_error_message(reply), *colon = message ? ": " : "";
    message = message ? message : "";
    if (is_busy(status) || status == 403)
        error_set(err, status == 403 ? ERR_INVALID : ERR_BUSY, "%s takes no requests now (%ld)%s%.500s",
                  s->url, status, colon, message);
    else if (status / 100 == 4)
        error_set(err, ERR_UNSUPPORTED, "the server refused it (%ld)%s%.500s", status, colon, message);
    else
        error_set(err, ERR_NUMERIC, "the server failed (%ld)%s%.500s", status, colon, message);
    json_decref(reply);
    return false;
}

static bool send_once(struct subject *s, const struct http_request *request, struct error *err)
{
    struct buffer *body = request->context;
    buffer_free(body);
    const double started_s = clock_seconds();
    if (is_cancelled(s))
        return error_set(err, ERR_IO, "it was cancelled");
    if (http_send(s->client, request, err) != HTTP_DONE) {
        if (clock_seconds() - started_s >= request->total_s)
            error_set(err, ERR_IO, "%s did not answer within %g s; if it is only slow, raise --timeout",
                      s->url, request->total_s);
        return false;
    }
    const long status = http_last_reply(s->client)->status;
    return status / 100 == 2 || explain_status(s, status, body, err);
}

/* Posts `request`, or gets if that is NULL. */
static bool call(struct subject *s, const char *path, const json_t *request, struct buffer *body,
                 struct error *err)
{
    char *url = xasprintf("%s%s", s->url, path), *text = request ? json_dumps(request, JSON_COMPACT) : NULL;
    const double usual_s = text ? BASE_TIMEOUT_S + ceil((double)strlen(text) / BYTES_A_TOKEN) : GREETING_S;
    const struct http_request r = {.url = url,
                                   .json = text,
                                   .wants_any_body = true,
                                   .total_s = s->options.timeout_s > 0 ? s->options.timeout_s : usual_s,
                                   .on_body = take_body,
                                   .context = body};
    bool ok = send_once(s, &r, err);
    for (int n_tries = 1; !ok && err->code == ERR_BUSY && n_tries < MAX_TRIES; n_tries++) {
        uint64_t pause_s;
        if (!http_header_number(http_last_reply(s->client), "retry-after", &pause_s))
            pause_s = 1;
        for (uint64_t i = 0; i < MIN(pause_s, MAX_PAUSE_S) && !is_cancelled(s); i++)
            sleep(1);
        ok = send_once(s, &r, err);
    }
    free(text);
    free(url);
    return ok;
}

static char *base_of(const char *given, struct error *err)
{
    char *whole = xasprintf("%s%s", strstr(given, "://") ? "" : "http://", given), *base = url_base(whole);
    free(whole);
    if (!base)
        error_set(err, ERR_USAGE,
                  "the server's URL must be like http://127.0.0.1:8080, with no password and no query");
    else if (path_has_suffix(base, "/v1"))
        base[strlen(base) - strlen("/v1")] = 0;
    return base;
}

static void note_model(struct subject *s, const json_t *models)
{
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *model = json_array_get(models, i);
        const char *id = json_string_value(json_member(model, "id"));
        if (!id || (s->model && json_array_size(models) > 1 && strcmp(id, s->model) != 0))
            continue;
        s->model = s->model ? s->model : xstrdup(id);
        const json_int_t context = json_integer_value(json_member(model, "max_model_len"));
        s->context_tokens = (int)MAX(0, MIN(context, INT32_MAX));
        return;
    }
}

/* A server need not list its models. */
static bool greet(struct subject *s, struct error *err)
{
    struct buffer body = {0};
    const bool is_listed = call(s, "/v1/models", NULL, &body, err);
    json_t *reply = is_listed ? json_loadb(buffer_text(&body), body.length, 0, NULL) : NULL;
    note_model(s, json_member(reply, "data"));
    json_decref(reply);
    buffer_free(&body);
    return is_listed || err->code == ERR_UNSUPPORTED || err->code == ERR_NUMERIC;
}

struct subject *subject_open(const struct subject_options *options, struct error *err)
{
    struct subject *s = xcalloc(1, sizeof *s);
    s->options = *options;
    if (options->api_key && !*options->api_key)
        s->options.api_key = NULL;
    s->model = options->model ? xstrdup(options->model) : NULL;
    s->url =
        access_check_key_form(s->options.api_key, "the API key", err) ? base_of(options->url, err) : NULL;
    if (s->url)
        s->client = http_client_new(&(struct http_options){.token = s->options.api_key,
                                                           .token_url = s->url,
                                                           .is_direct = options->is_direct,
                                                           .timeout_s = INFINITY,
                                                           .cancelled = options->cancelled});
    if (s->url && greet(s, err))
        return s;
    subject_close(s);
    return NULL;
}

void subject_close(struct subject *s)
{
    if (!s)
        return;
    http_client_free(s->client);
    free(s->model);
    free(s->url);
    free(s);
}

struct salt salt_draw(void)
{
    uint64_t bits[2];
    if (getentropy(bits, sizeof bits) != 0) {
        bits[0] = (uint64_t)(calendar_seconds() * 1e6);
        bits[1] = (uint64_t)(clock_seconds() * 1e9);
    }
    struct salt salt;
    snprintf(salt.text, sizeof salt.text, "verify-%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return salt;
}

json_t *subject_ask(struct subject *s, json_t *request, const struct salt *salt, struct error *err)
{
    /* A stream's keep-alives hold the connection open through any proxy while a long prompt is read. */
    json_t *sent = json_pack("{s:s*, s:s, s:b, s:{s:b}}", "model", s->model, "cache_salt", salt->text,
                             "stream", true, "stream_options", "include_usage", true);
    json_object_update_missing(sent, request);
    const enum asking asking = asking_of(request);
    struct buffer body = {0};
    json_t *transcript = NULL;
    if (call(s, asking == ASKING_CHAT ? "/v1/chat/completions" : "/v1/completions", sent, &body, err))
        transcript = transcript_parse(buffer_text(&body), body.length, asking, err);
    buffer_free(&body);
    json_decref(sent);
    return transcript;
}

json_t *subject_tokenize(struct subject *s, const struct buffer *text, struct error *err)
{
    json_t *sent = json_pack("{s:s*, s:o}", "model", s->model, "prompt", json_text(text)), *ids = NULL;
    struct buffer body = {0};
    if (call(s, "/tokenize", sent, &body, err)) {
        json_t *reply = json_loadb(buffer_text(&body), body.length, 0, NULL);
        if (json_array_size(json_member(reply, "tokens")) > 0)
            ids = json_incref(json_member(reply, "tokens"));
        else
            error_set(err, ERR_UNSUPPORTED, "/tokenize gave no tokens");
        json_decref(reply);
    }
    buffer_free(&body);
    json_decref(sent);
    return ids;
}
