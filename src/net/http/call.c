/* A call, and the sending of its reply. */
#include <assert.h>
#include <event2/util.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "base/utf8.h"
#include "net/http/connection.h"

enum { MOST_WRITE_BYTES = 1 << 20 }; /* at once; libevent's 16 KiB is too little for a bulk stream */

static char *path_of(const char *target)
{
    struct evhttp_uri *uri = evhttp_uri_parse_with_flags(target, EVHTTP_URI_NONCONFORMANT);
    const char *raw = uri ? evhttp_uri_get_path(uri) : NULL;
    size_t length = 0;
    char *decoded = evhttp_uridecode(raw ? raw : "", 0, &length);
    struct buffer path = {0};
    buffer_add_text(&path, "");
    utf8_add_printable(&path, decoded, length);
    free(decoded);
    if (uri)
        evhttp_uri_free(uri);
    return path.data;
}

static void choose_id(struct http_call *call)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:";
    const char *given = http_call_header(call, "X-Request-Id");
    if (given && *given && !given[strspn(given, plain)] && strlen(given) <= MAX_ID_LENGTH) {
        snprintf(call->id, sizeof call->id, "%s", given);
    } else {
        uint64_t bits[2];
        evutil_secure_rng_get_bytes(bits, sizeof bits);
        snprintf(call->id, sizeof call->id, "req_%016" PRIx64 "%08" PRIx32, bits[0], (uint32_t)bits[1]);
    }
    http_call_add_header(call, "X-Request-Id", call->id); /* where OpenAI's clients look */
    http_call_add_header(call, "Request-Id", call->id);   /* and Anthropic's */
}

struct http_call *call_new(struct connection *c, const char *method, const char *target,
                           const struct evkeyvalq *headers)
{
    struct http_call *call = xmalloc(sizeof *call);
    *call = (struct http_call){.connection = c,
                               .memory = c->server->memory,
                               .method = xstrndup(method, strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")),
                               .path = path_of(target),
                               .query = xstrdup(strchr(target, '?') ? strchr(target, '?') + 1 : ""),
                               .started_s = c->since_s,
                               .headers = headers,
                               .body = evbuffer_new()};
    TAILQ_INIT(&call->reply_headers);
    choose_id(call);
    return c->call = call;
}

void call_free(struct http_call *call)
{
    if (call->connection)
        call->connection->call = NULL;
    allowance_set(call->memory, &call->held_bytes, 0);
    evhttp_clear_headers(&call->reply_headers);
    evbuffer_free(call->body);
    free(call->method);
    free(call->path);
    free(call->query);
    free(call);
}

void call_abandon(struct connection *c)
{
    /* A request that evhttp has parted from its connection is freed only by ending its reply. */
    if (c->request && !evhttp_request_get_connection(c->request))
        evhttp_send_reply_end(c->request);
    if (!c->call)
        return;
    c->call->connection = NULL;
    if (c->call->watcher)
        alarm_ring(c->call->watcher);
}

const char *http_call_method(const struct http_call *call)
{
    return call->method;
}

const char *http_call_path(const struct http_call *call)
{
    return call->path;
}

const char *http_call_query(const struct http_call *call)
{
    return call->query;
}

double http_call_started_s(const struct http_call *call)
{
    return call->started_s;
}

const char *http_call_id(const struct http_call *call)
{
    return call->id;
}

char *http_call_parameter(const struct http_call *call, const char *name)
{
    struct evkeyvalq list;
    const char *value =
        evhttp_parse_query_str(call->query, &list) == 0 ? evhttp_find_header(&list, name) : "";
    char *copy = value ? xstrdup(value) : NULL;
    evhttp_clear_headers(&list);
    return copy;
}

const char *http_call_header(const struct http_call *call, const char *name)
{
    return evhttp_find_header(call->headers, name);
}

void http_call_each_header(const struct http_call *call,
                           void (*visit)(void *context, const char *name, const char *value), void *context)
{
    for (const struct evkeyval *h = TAILQ_FIRST(call->headers); h; h = TAILQ_NEXT(h, next))
        visit(context, h->key, h->value);
}

size_t http_call_body_length(const struct http_call *call)
{
    return evbuffer_get_length(call->body);
}

char *http_call_take_body(struct http_call *call, size_t *length)
{
    *length = evbuffer_get_length(call->body);
    char *body = xmalloc(*length + 1);
    evbuffer_remove(call->body, body, *length);
    body[*length] = 0;
    return body;
}

bool http_call_hold(struct http_call *call, uint64_t size_bytes, struct error *err)
{
    const uint64_t largest = allowance_largest(call->memory);
    if (size_bytes > largest)
        return error_set(err, ERR_NO_ROOM,
                         "reading this request may take %s of memory, but the limit is %s (--request-memory)",
                         format_bytes(size_bytes).text, format_bytes(largest).text);
    return allowance_try(call->memory, &call->held_bytes, size_bytes) ||
           error_set(err, ERR_BUSY, MEMORY_IS_BUSY);
}

bool http_call_grow(struct http_call *call, uint64_t more_bytes)
{
    return allowance_grow(call->memory, &call->held_bytes, more_bytes);
}

void http_call_watch(struct http_call *call, struct alarm *alarm)
{
    call->watcher = alarm;
}

bool http_call_is_abandoned(const struct http_call *call)
{
    return !call->connection;
}

bool http_call_has_hung_up(const struct http_call *call)
{
    if (http_call_is_abandoned(call))
        return true;
    struct pollfd watch = {.fd = bufferevent_getfd(call->connection->channel), .events = POLLRDHUP};
    return poll(&watch, 1, 0) > 0;
}

void http_call_add_header(struct http_call *call, const char *name, const char *value)
{
    evhttp_remove_header(&call->reply_headers, name);
    evhttp_add_header(&call->reply_headers, name, value);
}

static void hand_over_headers(struct http_call *call)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(call->connection->request);
    TAILQ_CONCAT(headers, &call->reply_headers, next);
}

static size_t backlog(const struct connection *c)
{
    return evbuffer_get_length(c->unsent) + evbuffer_get_length(bufferevent_get_output(c->channel));
}

static void count_backlog(struct connection *c)
{
    allowance_set(c->server->memory, &c->held_bytes, c->has_loans ? 0 : backlog(c));
}

void http_call_reply(struct http_call *call, int status, const char *type, const void *body, size_t length)
{
    assert(!call->is_streaming);
    if (type) {
        char digits[24];
        snprintf(digits, sizeof digits, "%zu", length);
        http_call_add_header(call, "Content-Type", type);
        http_call_add_header(call, "Content-Length", digits);
    }
    if (strcmp(call->method, "HEAD") == 0)
        length = 0;
    struct connection *c = call->connection;
    if (c && c->state == RECEIVING) {
        intake_send_refusal(c, status, &call->reply_headers, body, length);
    } else if (c) {
        hand_over_headers(call);
        if (length)
            evbuffer_add(c->unsent, body, length);
        evhttp_send_reply(c->request, status, NULL, c->unsent);
        c->request = NULL;
        count_backlog(c);
    }
    call_free(call);
}

void http_call_stream(struct http_call *call, int status, const char *type)
{
    call->is_streaming = true;
    if (!call->connection)
        return;
    http_call_add_header(call, "Content-Type", type);
    http_call_add_header(call, "Cache-Control", "no-cache");
    http_call_add_header(call, "X-Accel-Buffering", "no"); /* or nginx would hold the stream back */
    hand_over_headers(call);
    evhttp_send_reply_start(call->connection->request, status, NULL);
}

static void on_piece_sent(struct evhttp_connection *http, void *context);

/* evhttp gets one piece at a time, and the end after them all. Under TLS its callback comes late, and would
 * be taken for that of whatever had been added meanwhile. This may close the connection. */
static void send_more(struct connection *c)
{
    count_backlog(c);
    if (c->is_sending)
        return;
    struct evhttp_request *request = c->request;
    if (evbuffer_get_length(c->unsent)) {
        c->is_sending = true;
        evhttp_send_reply_chunk_with_cb(request, c->unsent, on_piece_sent, c);
    } else if (request && !c->call) {
        c->request = NULL;
        evhttp_send_reply_end(request);
    } else if (c->call && c->call->watcher) {
        alarm_ring(c->call->watcher);
    }
}

static void on_piece_sent(struct evhttp_connection *http, void *context)
{
    (void)http;
    struct connection *c = context;
    c->is_sending = evbuffer_get_length(bufferevent_get_output(c->channel)) > 0;
    send_more(c);
}

void http_call_write(struct http_call *call, const void *bytes, size_t length)
{
    assert(call->is_streaming);
    if (!call->connection || !length || strcmp(call->method, "HEAD") == 0)
        return;
    evbuffer_add(call->connection->unsent, bytes, length);
    send_more(call->connection);
}

struct loan {
    void (*give_back)(void *context);
    void *context;
};

static void end_loan(const void *bytes, size_t length, void *context)
{
    (void)bytes, (void)length;
    struct loan *loan = context;
    loan->give_back(loan->context);
    free(loan);
}

void http_call_lend(struct http_call *call, const void *bytes, size_t length,
                    void (*give_back)(void *context), void *context)
{
    assert(call->is_streaming && length);
    struct connection *c = call->connection;
    if (!c) {
        give_back(context);
        return;
    }
    struct loan *loan = xmalloc(sizeof *loan);
    *loan = (struct loan){give_back, context};
    if (evbuffer_add_reference(c->unsent, bytes, length, end_loan, loan) != 0)
        abort(); /* out of memory, as in xmalloc */
    if (!c->has_loans)
        bufferevent_set_max_single_write(c->channel, MOST_WRITE_BYTES);
    c->has_loans = true;
    send_more(c);
}

size_t http_call_backlog(const struct http_call *call)
{
    return call->connection ? backlog(call->connection) : 0;
}

void http_call_end(struct http_call *call)
{
    struct connection *c = call->connection;
    const bool is_streaming = call->is_streaming;
    call_free(call);
    if (c && is_streaming)
        send_more(c);
    else if (c)
        evhttp_connection_free(c->http);
}

void http_call_drop(struct http_call *call)
{
    call->is_streaming = false;
    http_call_end(call);
}
