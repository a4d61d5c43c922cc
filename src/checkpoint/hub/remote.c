#include "checkpoint/hub/remote.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/log.h"
#include "base/path.h"
#include "net/url.h"

enum {
    PATIENT_TRIES = 4,
    FIRST_WAIT_MS = 250, /* doubles with each failure */
    MAX_RETRY_AFTER_S = 300,
    MAX_ANSWER_BYTES = 32 << 20,
    MAX_PAGES = 1000,
    MAX_FILES = 100 * 1000,
};

struct http_client *remote_client_new(const struct remote *r)
{
    return http_client_new(&(struct http_options){
        .token = r->access.token, .token_url = r->access.endpoint, .timeout_s = r->access.timeout_s});
}

void remote_back_off(const struct http_client *client, int n_failures, const struct error *why)
{
    int wait_ms = n_failures ? FIRST_WAIT_MS << (n_failures - 1) : 0;
    uint64_t asked_s;
    if (http_header_number(http_last_reply(client), "retry-after", &asked_s))
        wait_ms = 1000 * (int)MIN(asked_s, MAX_RETRY_AFTER_S);
    if (wait_ms >= 2000)
        log_note("%s; trying again in %d s", why->message, wait_ms / 1000);
    poll(NULL, 0, wait_ms);
}

/* The hub's own words are not repeated, since a server may echo the token. */
static void explain_refusal(const struct remote *r, const struct http_reply *reply, struct error *err)
{
    const json_t *reason = json_object_get(reply->headers, "x-error-code");
    const char *origin = r->access.origin;
    const char *advice = r->access.token ? "check that the token (HF_TOKEN) is valid and may read it"
                                         : "set HF_TOKEN to a token that may read it";
    if (json_is_text(reason, "GatedRepo"))
        error_set(err, ERR_NOT_FOUND, "%s is gated (HTTP %ld); accept its terms on its page at %s, and %s",
                  r->name, reply->status, origin, advice);
    else if (json_is_text(reason, "RevisionNotFound"))
        error_set(err, ERR_NOT_FOUND,
                  "%s has no revision \"%s\"; give --revision a branch, a tag or a commit", r->name,
                  r->revision);
    else if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        error_set(
            err, ERR_NOT_FOUND,
            "%s was not found at %s, or access was denied (HTTP %ld); check the name%s, and if the model "
            "is private or gated, %s",
            r->name, origin, reply->status, strcmp(r->revision, "main") != 0 ? " and the revision" : "",
            advice);
    else
        error_set(err, ERR_NOT_FOUND,
                  "%s refused a request for %s (HTTP %ld); check HF_ENDPOINT and any proxy", origin, r->name,
                  reply->status);
}

static enum http_outcome send_once(const struct remote *r, struct http_client *client,
                                   const struct http_request *request, struct error *err)
{
    const enum http_outcome outcome = http_send(client, request, err);
    const long status = http_last_reply(client)->status;
    if (outcome != HTTP_DONE || status / 100 == 2)
        return outcome;
    if (status == 408 || status == 416 || status == 429 || (status >= 500 && status != 501)) {
        error_set(err, ERR_IO, "%s answered HTTP %ld", r->access.origin, status);
        return HTTP_BROKEN;
    }
    explain_refusal(r, http_last_reply(client), err);
    return HTTP_FAILED;
}

static enum http_outcome send_at(const struct remote *r, struct http_client *client, const char *revision,
                                 const char *name, struct http_request request, struct error *err)
{
    char *safe_revision = url_escape(revision, ""), *safe_name = url_escape(name, "/");
    char *url = xasprintf("%s/%s/resolve/%s/%s", r->access.endpoint, r->name, safe_revision, safe_name);
    request.url = url;
    const enum http_outcome outcome = send_once(r, client, &request, err);
    free(url);
    free(safe_name);
    free(safe_revision);
    return outcome;
}

enum http_outcome remote_send(const struct remote *r, struct http_client *client, const char *name,
                              struct http_request request, struct error *err)
{
    if (r->commit[0] && strcmp(r->commit, r->revision) != 0) {
        const enum http_outcome outcome = send_at(r, client, r->commit, name, request, err);
        if (outcome != HTTP_FAILED || err->code != ERR_NOT_FOUND)
            return outcome;
    }
    return send_at(r, client, r->revision, name, request, err);
}

/* Decides whether a question is asked again, and waits if so. */
static bool should_retry(const struct remote *r, enum http_outcome outcome, int n_tries, struct error *err)
{
    if (outcome != HTTP_BROKEN)
        return false;
    if (n_tries < r->max_tries) {
        remote_back_off(r->client, n_tries, err);
        return true;
    }
    const struct error why = *err;
    return error_set(err, ERR_IO, "cannot look up %s: %s; check the network and HF_ENDPOINT, or try later",
                     r->name, why.message);
}

static bool ask_headers(struct remote *r, const char *name, struct error *err)
{
    enum http_outcome outcome;
    int n_tries = 0;
    do
        outcome = remote_send(r, r->client, name, (struct http_request){.head = true}, err);
    while (should_retry(r, outcome, ++n_tries, err));
    return outcome == HTTP_DONE;
}

static bool collect(void *context, const struct http_reply *reply, const char *bytes, size_t length,
                    struct error *err)
{
    (void)reply;
    struct buffer *body = context;
    buffer_add(body, bytes, length);
    return body->length <= MAX_ANSWER_BYTES || error_set(err, ERR_IO, "the answer is too long");
}

static bool not_a_hub(const struct remote *r, const char *problem, struct error *err)
{
    return error_set(err, ERR_CORRUPT, "%s sent %s for %s; check that HF_ENDPOINT names a Hugging Face hub",
                     r->access.origin, problem, r->name);
}

static json_t *ask_json(struct remote *r, const char *url, json_type type, struct error *err)
{
    struct buffer body = {0};
    const struct http_request request = {.url = url, .on_body = collect, .context = &body};
    enum http_outcome outcome;
    int n_tries = 0;
    do {
        buffer_free(&body);
        outcome = send_once(r, r->client, &request, err);
    } while (should_retry(r, outcome, ++n_tries, err));
    json_t *answer = outcome == HTTP_DONE ? json_loadb(buffer_text(&body), body.length, 0, NULL) : NULL;
    buffer_free(&body);
    if (answer && json_typeof(answer) == type)
        return answer;
    if (outcome == HTTP_DONE)
        not_a_hub(r, "something other than the expected JSON", err);
    json_decref(answer);
    return NULL;
}

static char *api_url(const struct remote *r, const char *route, const char *revision)
{
    char *safe_revision = url_escape(revision, "");
    char *url = xasprintf("%s/api/models/%s%s%s", r->access.endpoint, r->name, route, safe_revision);
    free(safe_revision);
    return url;
}

static bool take_commit(struct remote *r, const char *commit, struct error *err)
{
    if (!is_hash(commit, SHA1_DIGITS))
        return not_a_hub(r, "no valid commit", err);
    if (is_hash(r->revision, SHA1_DIGITS) && strcmp(commit, r->revision) != 0)
        return not_a_hub(r, "another commit than was asked", err);
    memcpy(r->commit, commit, sizeof r->commit);
    return true;
}

static bool ask_commit(struct remote *r, const char *route, const char *revision, struct error *err)
{
    char *url = api_url(r, route, revision);
    json_t *info = ask_json(r, url, JSON_OBJECT, err);
    const bool ok = info && take_commit(r, json_string_value(json_object_get(info, "sha")), err);
    json_decref(info);
    free(url);
    return ok;
}

/* If every way fails, the first has the best explanation. */
static bool find_commit(struct remote *r, struct error *err)
{
    if (ask_commit(r, "/revision/", r->revision, err))
        return true;
    if (err->code == ERR_IO)
        return false;
    struct error later;
    if (strcmp(r->revision, "main") == 0 && ask_commit(r, "", "", &later))
        return true;
    return ask_headers(r, "config.json", &later) &&
           take_commit(r, http_header(http_last_reply(r->client), "x-repo-commit"), &later);
}

static bool add_page(struct remote *r, const json_t *page, struct error *err)
{
    for (size_t i = 0; i < json_array_size(page); i++) {
        const json_t *entry = json_array_get(page, i), *lfs = json_member(entry, "lfs");
        const char *name = json_string_value(json_object_get(entry, "path"));
        if (!name || !path_stays_inside(name))
            return not_a_hub(r, "a file name that leaves the model's folder", err);
        if (json_is_text(json_object_get(entry, "type"), "directory"))
            continue;
        json_t *hash = json_object_get(lfs ? lfs : entry, "oid");
        json_t *size = json_object_get(json_member(lfs, "size") ? lfs : entry, "size");
        json_object_set_new(r->files, name, json_pack("[O?O?]", hash, size));
    }
    return json_object_size(r->files) <= MAX_FILES || not_a_hub(r, "too many files", err);
}

/* A mirror's link may name the hub that it copies, so only the link's query is used. */
static char *next_page_url(const struct remote *r, const char *first_url)
{
    char *link = http_next_link(http_last_reply(r->client));
    char *url = link ? xasprintf("%s%s", first_url, link + strcspn(link, "?")) : NULL;
    free(link);
    return url;
}

/* Only the top folder is listed: a shard below it is found through the index. */
static bool ask_listing(struct remote *r, const char *revision, struct error *err)
{
    json_object_clear(r->files);
    char *first_url = api_url(r, "/tree/", revision), *url = xstrdup(first_url);
    bool ok = true;
    for (int n_pages = 0; url; n_pages++) {
        json_t *page = ask_json(r, url, JSON_ARRAY, err);
        ok = page && add_page(r, page, err) && (n_pages < MAX_PAGES || not_a_hub(r, "an endless list", err));
        json_decref(page);
        free(url);
        url = ok ? next_page_url(r, first_url) : NULL;
    }
    free(first_url);
    return ok;
}

/* Learns a file's hash and size from its headers. A file that is not there stays out of the set. */
static bool probe(struct remote *r, const char *name, struct error *err)
{
    const struct http_reply *reply = http_last_reply(r->client);
    json_object_del(r->files, name);
    if (!ask_headers(r, name, err))
        return reply->status == 404;
    const char *commit = http_header(reply, "x-repo-commit");
    if (commit && strcmp(commit, r->commit) != 0)
        return error_set(err, ERR_CORRUPT, "%s has just changed on the hub; try again", r->name);

    const char *tag = http_header(reply, http_header(reply, "x-linked-etag") ? "x-linked-etag" : "etag");
    uint64_t size;
    if (!tag || !(http_header_number(reply, "x-linked-size", &size) ||
                  http_header_number(reply, "content-length", &size)))
        return not_a_hub(r, "a file without a size and a hash", err);
    tag += strspn(tag, "W/\""); /* "HASH" or W/"HASH" */
    json_object_set_new(r->files, name, json_pack("[s%I]", tag, strcspn(tag, "\""), (json_int_t)size));
    return true;
}

static bool list_files(struct remote *r, const char *const *likely_names, struct error *err)
{
    const char *const revisions[] = {r->commit, r->revision};
    for (size_t i = 0; i < COUNT_OF(revisions); i++) {
        if (ask_listing(r, revisions[i], err))
            return true;
        if (err->code != ERR_NOT_FOUND)
            return false;
    }
    json_object_clear(r->files);
    for (const char *const *name = likely_names; *name; name++)
        if (!probe(r, *name, err))
            return false;
    return true;
}

struct remote *remote_open(const char *name, const char *revision, const char *const *likely_names,
                           bool patient, struct error *err)
{
    struct remote *r = xmalloc(sizeof *r);
    *r = (struct remote){
        .name = name, .revision = revision, .max_tries = patient ? PATIENT_TRIES : 1, .files = json_object()};
    if (settings_read_access(&r->access, err)) {
        r->client = remote_client_new(r);
        if (find_commit(r, err) && list_files(r, likely_names, err))
            return r;
    }
    remote_close(r);
    return NULL;
}

void remote_close(struct remote *r)
{
    if (!r)
        return;
    http_client_free(r->client);
    hub_access_free(&r->access);
    json_decref(r->files);
    free(r);
}

/* An entry of the set is [hash, size]. */
static bool read_entry(const json_t *entry, struct remote_file *file)
{
    const char *hash = json_string_value(json_array_get(entry, 0));
    const json_t *size = json_array_get(entry, 1);
    if (!(is_hash(hash, SHA1_DIGITS) || is_hash(hash, SHA256_DIGITS)) || !json_is_integer(size) ||
        json_integer_value(size) < 0)
        return false;
    snprintf(file->hash, sizeof file->hash, "%s", hash);
    file->size_bytes = (uint64_t)json_integer_value(size);
    return true;
}

bool remote_describe(struct remote *r, const char *name, struct remote_file *file, struct error *err)
{
    file->name = name;
    if (read_entry(json_object_get(r->files, name), file))
        return true;
    /* The list of a gated model has stars for hashes; asking for the file then tells why. */
    if (!probe(r, name, err))
        return false;
    if (!json_object_get(r->files, name))
        return error_set(err, ERR_NOT_FOUND, "%s lacks %s at revision %s; try another --revision", r->name,
                         name, r->revision);
    if (read_entry(json_object_get(r->files, name), file))
        return true;
    not_a_hub(r, "no valid size and hash", err);
    return error_prefix(err, "%s", name);
}
