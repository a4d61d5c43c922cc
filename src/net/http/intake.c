/* A request on its way in: counting it, timing it, and refusing it before it has cost much. */
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"
#include "net/http/connection.h"

enum {
    FREE_BYTES = 4 << 10,         /* of a request are not counted, so a health check always gets through */
    SMALL_BYTES = 64 << 10,       /* a smaller request is judged once it is whole, and keeps its connection */
    BODY_COPIES = 2,              /* in pieces as it came, and in one piece */
    SLOWEST_BYTES_PER_S = 4 << 10 /* on average, after the idle time */
};

static const double LINGER_S = 2; /* of silence after a refusal */

static void discard_input(struct bufferevent *channel, void *context)
{
    (void)context;
    struct evbuffer *input = bufferevent_get_input(channel);
    evbuffer_drain(input, evbuffer_get_length(input));
}

static void close_refused(struct bufferevent *channel, short what, void *context)
{
    (void)channel, (void)what;
    evhttp_connection_free(context);
}

/* Most clients send all of a body before they read. Closing now would reset them, and lose the error. */
void intake_send_refusal(struct connection *c, int status, const struct evkeyvalq *headers, const void *body,
                         size_t length)
{
    struct evbuffer *output = bufferevent_get_output(c->channel);
    evbuffer_add_printf(output, "HTTP/1.1 %d Refused\r\nConnection: close\r\n", status);
    for (const struct evkeyval *header = TAILQ_FIRST(headers); header; header = TAILQ_NEXT(header, next))
        if (strcmp(header->key, "Connection") != 0)
            evbuffer_add_printf(output, "%s: %s\r\n", header->key, header->value);
    evbuffer_add(output, "\r\n", 2);
    if (length)
        evbuffer_add(output, body, length);
    c->state = REFUSED;
    c->since_s = c->heard_s = clock_seconds();
    bufferevent_setcb(c->channel, discard_input, NULL, close_refused, c->http);
    bufferevent_enable(c->channel, EV_READ | EV_WRITE);
}

/* Makes a call of as much of the head as has come. evhttp's own reading of it is out of reach. */
static struct http_call *stand_in(struct connection *c, struct evkeyvalq *headers)
{
    TAILQ_INIT(headers);
    char *copy = xstrdup(buffer_text(&c->head)), *rest = copy;
    char *first_line = strsep(&rest, "\n");
    const char *method = strsep(&first_line, " "), *target = strsep(&first_line, " ");
    while (rest) {
        char *value = strsep(&rest, "\n");
        value[strcspn(value, "\r")] = 0;
        const char *name = strsep(&value, ":");
        if (!value)
            break;
        evhttp_add_header(headers, name, value + strspn(value, " \t"));
    }
    struct http_call *call = call_new(c, method, target ? target : "", headers);
    free(copy);
    return call;
}

static void refuse(struct http_server *s, struct http_call *call, int status, const char *message)
{
    s->handlers.refuse(s->handlers.context, call, status, message);
}

static void refuse_unread(struct connection *c, int status, const char *message)
{
    struct evkeyvalq headers;
    refuse(c->server, stand_in(c, &headers), status, message);
    evhttp_clear_headers(&headers);
}

static bool check_length(const struct http_server *s, uint64_t length, struct error *err)
{
    const uint64_t fits = allowance_largest(s->memory) / BODY_COPIES;
    if (length > s->options.max_body_bytes)
        return error_set(err, ERR_NO_ROOM, "the request body is larger than the limit of %s (--max-body)",
                         format_bytes(s->options.max_body_bytes).text);
    if (length > fits)
        return error_set(err, ERR_NO_ROOM,
                         "the request body is larger than the %s that memory allows (--request-memory)",
                         format_bytes(fits).text);
    return true;
}

static bool check_encoding(const struct http_call *call, struct error *err)
{
    const char *content = http_call_header(call, "Content-Encoding");
    const char *transfer = http_call_header(call, "Transfer-Encoding");
    if (content && *content && strcasecmp(content, "identity") != 0)
        return error_set(err, ERR_UNSUPPORTED,
                         "Content-Encoding is not supported; send the body uncompressed");
    if (transfer && strcasecmp(transfer, "chunked") != 0)
        return error_set(err, ERR_UNSUPPORTED, "Transfer-Encoding may only be chunked");
    return true;
}

/* Ends the call if it returns false. */
static bool screen(struct http_server *s, struct http_call *call, uint64_t length)
{
    struct error err;
    if (!s->handlers.admit(s->handlers.context, call))
        return false;
    if (check_encoding(call, &err) && check_length(s, length, &err))
        return true;
    http_call_add_header(call, "Connection", "close"); /* where the body ends may be unknown */
    refuse(s, call, err.code == ERR_NO_ROOM ? 413 : 415, err.message);
    return false;
}

static uint64_t declared_length(const struct connection *c)
{
    static const char name[] = "\nContent-Length:";
    const char *header = strcasestr(buffer_text(&c->head), name);
    return header ? strtoull(header + strlen(name), NULL, 10) : 0;
}

static void screen_unread(struct connection *c)
{
    struct evkeyvalq headers;
    struct http_call *call = stand_in(c, &headers);
    if (screen(c->server, call, declared_length(c)))
        call_free(call);
    evhttp_clear_headers(&headers);
    c->is_screened = true;
}

static void judge_so_far(struct connection *c)
{
    if (!c->has_head && c->head.length == MAX_HEAD_BYTES)
        refuse_unread(c, 431, "the request's headers are too large");
    else if (c->has_head && !c->is_screened && MAX(declared_length(c), c->received_bytes) > SMALL_BYTES)
        screen_unread(c);
    if (c->state != RECEIVING || c->received_bytes <= FREE_BYTES)
        return;

    /* This counts the framing of chunks, and whatever follows the request. So a body that is near the limit
     * is judged once it is whole. */
    const uint64_t body_bytes = c->received_bytes - c->head.length, limit = c->server->options.max_body_bytes;
    const bool is_near_limit = body_bytes > limit && body_bytes - limit < limit / 16 + SMALL_BYTES;
    struct error err;
    if (!check_length(c->server, is_near_limit ? limit : body_bytes, &err))
        refuse_unread(c, 413, err.message);
    else if (!allowance_try(c->server->memory, &c->held_bytes, BODY_COPIES * MAX(body_bytes, c->head.length)))
        refuse_unread(c, 429, MEMORY_IS_BUSY);
}

static void copy_head(struct connection *c, struct evbuffer *input, size_t from)
{
    struct evbuffer_ptr at;
    char piece[4096];
    while (!c->has_head && evbuffer_ptr_set(input, &at, from, EVBUFFER_PTR_SET) == 0) {
        const size_t room = MIN(sizeof piece, MAX_HEAD_BYTES - c->head.length);
        const ssize_t n = evbuffer_copyout_from(input, &at, piece, room);
        if (n <= 0)
            return;
        from += (size_t)n;
        for (ssize_t i = 0; i < n && !c->has_head; i++) {
            buffer_add_char(&c->head, piece[i]);
            const char *end = c->head.data + c->head.length;
            c->has_head = c->head.length > 3 && (!strcmp(end - 2, "\n\n") || !strcmp(end - 3, "\n\r\n"));
        }
    }
}

static void note_bytes(struct connection *c, struct evbuffer *input, size_t n_new)
{
    if (c->received_bytes == 0)
        c->since_s = clock_seconds();
    c->received_bytes += n_new;
    copy_head(c, input, evbuffer_get_length(input) - n_new);
}

/* Runs before evhttp sees the bytes. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    struct connection *c = context;
    if (!change->n_added)
        return;
    c->heard_s = clock_seconds();
    if (c->state == RECEIVING) {
        note_bytes(c, input, change->n_added);
        judge_so_far(c);
    }
}

static void await_request(struct connection *c)
{
    c->state = RECEIVING;
    c->heard_s = clock_seconds();
    c->received_bytes = 0;
    c->has_head = c->is_screened = c->has_loans = false;
    buffer_free(&c->head);
    allowance_set(c->server->memory, &c->held_bytes, 0);
    struct evbuffer *input = bufferevent_get_input(c->channel);
    note_bytes(c, input, evbuffer_get_length(input)); /* a client may send ahead */
    bufferevent_setwatermark(c->channel, EV_READ, 0, 0);
}

static void on_reply_sent(struct evhttp_request *request, void *context)
{
    (void)request;
    await_request(context);
}

void intake_start(struct connection *c)
{
    evbuffer_add_cb(bufferevent_get_input(c->channel), on_input, c);
    await_request(c);
}

void intake_stop(struct connection *c)
{
    evbuffer_remove_cb(bufferevent_get_input(c->channel), on_input, c);
}

static const char *method_name(enum evhttp_cmd_type method)
{
    static const char *const names[] = {"GET",     "POST",  "HEAD",    "PUT",  "DELETE",
                                        "OPTIONS", "TRACE", "CONNECT", "PATCH"}; /* one bit each */
    return names[__builtin_ctz(method)];
}

void intake_take_request(struct connection *c, struct evhttp_request *request)
{
    struct http_server *s = c->server;
    struct http_call *call =
        call_new(c, method_name(evhttp_request_get_command(request)), evhttp_request_get_uri(request),
                 evhttp_request_get_input_headers(request));
    evbuffer_add_buffer(call->body, evhttp_request_get_input_buffer(request));
    call->held_bytes = c->held_bytes;
    c->held_bytes = 0;
    buffer_free(&c->head);
    c->state = REPLYING;
    c->request = request;
    evhttp_request_set_on_complete_cb(request, on_reply_sent, c);
    /* While it replies, evhttp keeps all that the client sends. */
    bufferevent_setwatermark(c->channel, EV_READ, 0, FREE_BYTES);
    if (screen(s, call, evbuffer_get_length(call->body)))
        s->handlers.serve(s->handlers.context, call);
}

void intake_check_time(struct connection *c, double now_s)
{
    const double idle_s = c->server->options.idle_s;
    const double silent_s = now_s - c->heard_s, spent_s = now_s - c->since_s;
    if (c->state == REFUSED && (silent_s > LINGER_S || spent_s > LINGER_S + idle_s)) {
        evhttp_connection_free(c->http);
    } else if (c->state == RECEIVING &&
               (silent_s > idle_s || spent_s > idle_s + (double)c->received_bytes / SLOWEST_BYTES_PER_S)) {
        if (c->received_bytes)
            refuse_unread(c, 408, "the request arrived too slowly (--idle-timeout)");
        else
            evhttp_connection_free(c->http);
    }
}
