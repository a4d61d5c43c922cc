#include "net/http_client.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/environment.h"
#include "net/curl_handle.h"
#include "net/url.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_UNWANTED_BYTES = 1 << 18, /* of one reply's headers, and of a body that is dropped */
    MAX_CONNECT_S = 15,
    RECEIVE_BUFFER_BYTES = 1 << 19,
};

struct http_client {
    CURL *curl;
    struct http_options options;
    char *token_origin;
    struct http_reply reply;

    /* The exchange in progress. */
    const struct http_request *request;
    struct error *err;
    bool refused, stalled, dropped; /* why a callback ended it */
    size_t unwanted_bytes;
    double started_s, heard_s;
    char detail[CURL_ERROR_SIZE];
};

static void start_reply(struct http_reply *reply, const char *status_line)
{
    reply->status = strtol(status_line + strcspn(status_line, " "), NULL, 10);
    for (void *at = json_object_iter(reply->headers); at;) {
        const char *name = json_object_iter_key(at);
        at = json_object_iter_next(reply->headers, at);
        if (strncmp(name, "x-", 2) != 0)
            json_object_del(reply->headers, name);
    }
}

static void add_header(struct http_reply *reply, char *line)
{
    char *value = strchr(line, ':');
    if (!value)
        return;
    *value++ = '\0';
    for (char *at = line; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    value += strspn(value, " \t");
    size_t length = strlen(value);
    while (length > 0 && isspace((unsigned char)value[length - 1]))
        length--;
    json_object_set_new_nocheck(reply->headers, line, json_stringn_nocheck(value, length));
}

/* libcurl's callbacks end an exchange by returning less than they were given. */
static size_t on_header(const char *bytes, size_t one, size_t length, void *context)
{
    (void)one;
    struct http_client *c = context;
    char *line = xstrndup(bytes, length);
    if (strncmp(line, "HTTP/", strlen("HTTP/")) == 0)
        start_reply(&c->reply, line);
    else
        add_header(&c->reply, line);
    free(line);
    c->heard_s = clock_seconds();
    c->unwanted_bytes += length;
    return c->unwanted_bytes > MAX_UNWANTED_BYTES ? 0 : length;
}

static size_t on_body(const char *bytes, size_t one, size_t length, void *context)
{
    (void)one;
    struct http_client *c = context;
    if (c->reply.status / 100 == 2 || (c->request->wants_any_body && c->reply.status / 100 != 3)) {
        c->refused = !c->request->on_body(c->request->context, &c->reply, bytes, length, c->err);
    } else {
        c->unwanted_bytes += length;
        c->dropped = c->unwanted_bytes > MAX_UNWANTED_BYTES;
    }
    c->heard_s = clock_seconds(); /* after the work, as a slow disk is not a silent server */
    return c->refused || c->dropped ? 0 : length;
}

static int on_tick(void *context, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up)
{
    (void)down_total, (void)down, (void)up_total, (void)up;
    struct http_client *c = context;
    c->stalled = clock_seconds() - c->heard_s > c->options.timeout_s;
    return c->stalled || (c->options.cancelled && *c->options.cancelled);
}

struct http_client *http_client_new(const struct http_options *options)
{
    struct http_client *c = xcalloc(1, sizeof *c);
    c->options = *options;
    c->token_origin = options->token ? url_origin(options->token_url) : NULL;
    c->reply.headers = json_object();
    CURL *curl = c->curl = curl_handle_new(c->detail);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)MAX_CONNECT_S);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, c);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, c);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, c);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return c;
}

void http_client_free(struct http_client *c)
{
    if (!c)
        return;
    curl_easy_cleanup(c->curl);
    json_decref(c->reply.headers);
    free(c->token_origin);
    free(c);
}

static struct curl_slist *add_line(struct curl_slist *lines, char *line)
{
    lines = curl_slist_append(lines, line);
    free(line);
    return lines;
}

/* 0 for no limit. libcurl may give up a millisecond early, so it gets a little more. */
static long milliseconds_left(const struct http_client *c)
{
    const double left_s = c->started_s + c->request->total_s - clock_seconds();
    return c->request->total_s > 0 ? (long)(MAX(left_s, 0) * 1000) + 5 : 0;
}

static CURLcode exchange(struct http_client *c, const char *url, const char *origin)
{
    /* The range is a plain header, since libcurl's own resuming fails where a server ignores it. */
    struct curl_slist *lines = NULL;
    if (c->request->from)
        lines = add_line(lines, xasprintf("Range: bytes=%" PRIu64 "-", c->request->from));
    if (c->request->json) {
        lines = curl_slist_append(lines, "Content-Type: application/json");
        lines = curl_slist_append(lines, "Expect:"); /* or libcurl waits before a large body */
    }
    if (c->token_origin && strcmp(origin, c->token_origin) == 0)
        lines = add_line(lines, xasprintf("Authorization: Bearer %s", c->options.token));

    /* libcurl reads every proxy variable but this one, which Python's clients do read. */
    const bool is_plain = strncmp(origin, "http:", strlen("http:")) == 0;
    const char *proxy = is_plain && !getenv("http_proxy") ? environment_or("HTTP_PROXY", NULL) : NULL;

    curl_easy_setopt(c->curl, CURLOPT_PROXY, c->options.is_direct ? "" : proxy);
    curl_easy_setopt(c->curl, CURLOPT_URL, url);
    curl_easy_setopt(c->curl, CURLOPT_TIMEOUT_MS, milliseconds_left(c));
    curl_easy_setopt(c->curl, CURLOPT_HTTPHEADER, lines);
    curl_easy_setopt(c->curl, c->request->head ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    if (c->request->json)
        curl_easy_setopt(c->curl, CURLOPT_POSTFIELDS, c->request->json);
    c->refused = c->stalled = c->dropped = false;
    c->reply.status = 0;
    c->unwanted_bytes = 0;
    c->heard_s = clock_seconds();
    const CURLcode code = curl_easy_perform(c->curl);
    curl_easy_setopt(c->curl, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(lines);
    return code;
}

static enum http_outcome judge(const struct http_client *c, CURLcode code, const char *origin)
{
    const char *detail = c->detail[0] ? c->detail : curl_easy_strerror(code);
    if (code == CURLE_OK || c->dropped)
        return HTTP_DONE;
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
        error_set(c->err, ERR_IO, "cannot verify %s (%s); set SSL_CERT_FILE to the certificates to trust",
                  origin, detail);
        return HTTP_FAILED;
    }
    if (c->stalled)
        error_set(c->err, ERR_IO, "%s was silent for %g s", origin, c->options.timeout_s);
    else if (!c->refused)
        error_set(c->err, ERR_IO, "%s %s (%s)", c->reply.status ? "lost the connection to" : "cannot reach",
                  origin, detail);
    return HTTP_BROKEN;
}

/* Redirects are followed here and not by libcurl, whose rule for passing on a token varies by version. */
enum http_outcome http_send(struct http_client *c, const struct http_request *request, struct error *err)
{
    c->request = request;
    c->err = err;
    c->started_s = clock_seconds();
    json_object_clear(c->reply.headers);
    enum http_outcome outcome = HTTP_FAILED;
    char *url = xstrdup(request->url);
    for (int hops = 0; url; hops++) {
        char *origin = url_origin(url), *next = NULL;
        if (!origin || hops > MAX_REDIRECTS) {
            error_set(err, ERR_IO, "the request led to %s",
                      origin ? "too many redirects" : "a URL that is neither http nor https");
            outcome = HTTP_FAILED;
        } else if (request->may_visit && !request->may_visit(request->context, url, origin, err)) {
            outcome = HTTP_FAILED;
        } else if ((outcome = judge(c, exchange(c, url, origin), origin)) == HTTP_DONE) {
            curl_easy_getinfo(c->curl, CURLINFO_REDIRECT_URL, &next);
        }
        free(origin);
        free(url);
        url = next ? xstrdup(next) : NULL;
    }
    return outcome;
}

const struct http_reply *http_last_reply(const struct http_client *c)
{
    return &c->reply;
}

const char *http_header(const struct http_reply *reply, const char *name)
{
    return json_string_value(json_object_get(reply->headers, name));
}

/* Returns what follows the number at `text`, or NULL if there is no number. */
static const char *scan_number(const char *text, uint64_t *number)
{
    if (!text || !isdigit((unsigned char)*text))
        return NULL;
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return errno ? NULL : end;
}

bool http_header_number(const struct http_reply *reply, const char *name, uint64_t *number)
{
    const char *end = scan_number(http_header(reply, name), number);
    return end && !*end;
}

bool http_content_range(const struct http_reply *reply, uint64_t *first, uint64_t *total)
{
    const char *at = http_header(reply, "content-range");
    if (!at || strncmp(at, "bytes ", strlen("bytes ")) != 0)
        return false;
    at = scan_number(at + strlen("bytes "), first);
    at = at && *at == '-' ? strchr(at, '/') : NULL;
    return at && (at[1] == '*' || scan_number(at + 1, total));
}

char *http_next_link(const struct http_reply *reply)
{
    const char *at = http_header(reply, "link");
    while (at && (at = strchr(at, '<'))) {
        const char *target = at + 1;
        const size_t length = strcspn(target, ">");
        at = target + length;
        if (memmem(at, strcspn(at, "<"), "next", strlen("next")))
            return xstrndup(target, length);
    }
    return NULL;
}
