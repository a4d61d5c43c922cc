#include "net/upstream.h"

#include <errno.h>
#include <event2/event.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/curl_handle.h"

enum {
    INBOX_BYTES = 16 << 10, /* beyond which the sender is held back */
    MAX_HEAD_BYTES = 64 << 10,
    UNUSED_S = 30, /* for which a connection is kept: well within a server's usual patience */
    KEEP_ALIVE_S = 20,
};

struct upstreams {
    struct io_loop *loop;
    CURLM *multi;
    struct alarm *timer;
};

struct call {
    struct upstream public;
    struct upstreams *all;
    struct alarm *alarm;
    CURL *curl; /* NULL once it has ended */
    struct curl_slist *lines, *route;
    size_t body_length;
    struct buffer inbox;
    bool is_paused, lacks_socket;
};

/* What libcurl tells of a call. */

static void tell(struct call *c)
{
    c->public.heard_s = clock_seconds();
    if (c->alarm)
        alarm_ring(c->alarm);
}

static void add_line(struct buffer *headers, const char *line, size_t length)
{
    while (length > 0 && strchr("\r\n \t", line[length - 1]))
        length--;
    char *name = xstrndup(line, length), *colon = strchr(name, ':');
    if (colon && colon > name && !strpbrk(name, "\r\n") && name + strcspn(name, " \t") > colon) {
        *colon = 0;
        headers_add(headers, name, colon + 1 + strspn(colon + 1, " \t"));
    }
    free(name);
}

static size_t on_header(char *line, size_t one, size_t length, void *context)
{
    (void)one;
    struct call *c = context;
    struct upstream *u = &c->public;
    if (u->status) /* a trailer */
        return length;
    if (u->headers.length + length > MAX_HEAD_BYTES)
        return 0;
    add_line(&u->headers, line, length);
    if (*line == '\r' || *line == '\n') {
        long status = 0;
        curl_easy_getinfo(c->curl, CURLINFO_RESPONSE_CODE, &status);
        u->status = status >= 200 ? (int)status : 0;
        if (!u->status)
            buffer_free(&u->headers);
        tell(c);
    }
    return length;
}

static size_t on_body(char *bytes, size_t one, size_t length, void *context)
{
    (void)one;
    struct call *c = context;
    if (c->inbox.length >= INBOX_BYTES) {
        c->is_paused = true;
        return CURL_WRITEFUNC_PAUSE;
    }
    buffer_add(&c->inbox, bytes, length);
    tell(c);
    return length;
}

/* libcurl's own would be inherited by the programs that we start. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    struct call *c = context;
    const int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    c->lacks_socket = fd < 0 && errno != EAFNOSUPPORT;
    return fd;
}

static void release(struct call *c)
{
    if (!c->curl)
        return;
    curl_multi_remove_handle(c->all->multi, c->curl);
    curl_easy_cleanup(c->curl);
    curl_slist_free_all(c->lines);
    curl_slist_free_all(c->route);
    c->curl = NULL;
}

static const char *name_failure(CURLcode result)
{
    switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST:
        return "its name was not found";
    case CURLE_COULDNT_CONNECT:
        return "it took no connection";
    case CURLE_OPERATION_TIMEDOUT:
        return "it took no connection in time";
    case CURLE_PEER_FAILED_VERIFICATION:
        return "its certificate is not trusted, or is for another name; see SSL_CERT_FILE";
    case CURLE_SSL_CONNECT_ERROR:
        return "the TLS handshake failed";
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
        return "the connection broke";
    default:
        return "its reply was not sound HTTP";
    }
}

static void finish(struct call *c, CURLcode result)
{
    long sent_bytes = 0;
    curl_easy_getinfo(c->curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
    c->public.state = result == CURLE_OK && c->public.status ? UPSTREAM_WHOLE
                      : c->lacks_socket                      ? UPSTREAM_NO_SOCKET
                      : sent_bytes > 0                       ? UPSTREAM_BROKEN
                                                             : UPSTREAM_UNREACHED;
    c->public.failure = name_failure(result);
    release(c);
    tell(c);
}

/* Joining libcurl to the loop. */

static void act(struct upstreams *all, curl_socket_t fd, int flags)
{
    int ignored;
    curl_multi_socket_action(all->multi, fd, flags, &ignored);
    for (const CURLMsg *message; (message = curl_multi_info_read(all->multi, &ignored));) {
        char *call;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
        finish((struct call *)call, message->data.result);
    }
}

static void on_ready(evutil_socket_t fd, short what, void *all)
{
    act(all, fd, (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(void *all)
{
    act(all, CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(CURL *curl, curl_socket_t fd, int what, void *context, void *old_watch)
{
    (void)curl;
    struct upstreams *all = context;
    if (old_watch)
        event_free(old_watch);
    if (what == CURL_POLL_REMOVE)
        return 0;
    const int kinds = (what & CURL_POLL_IN ? EV_READ : 0) | (what & CURL_POLL_OUT ? EV_WRITE : 0);
    struct event *watch = event_new(io_loop_base(all->loop), fd, (short)(kinds | EV_PERSIST), on_ready, all);
    event_add(watch, NULL);
    curl_multi_assign(all->multi, fd, watch);
    return 0;
}

static int set_timer(CURLM *multi, long delay_ms, void *context)
{
    (void)multi;
    struct upstreams *all = context;
    if (delay_ms >= 0)
        alarm_set(all->timer, (double)delay_ms / 1000);
    return 0;
}

struct upstreams *upstreams_new(struct io_loop *loop, size_t max_connections)
{
    curl_start_library();
    struct upstreams *all = xmalloc(sizeof *all);
    *all = (struct upstreams){loop, curl_multi_init(), alarm_new(loop, on_timer, all)};
    if (!all->multi)
        abort(); /* out of memory, as in xmalloc */
    curl_multi_setopt(all->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(all->multi, CURLMOPT_SOCKETDATA, all);
    curl_multi_setopt(all->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(all->multi, CURLMOPT_TIMERDATA, all);
    curl_multi_setopt(all->multi, CURLMOPT_MAXCONNECTS, (long)max_connections);
    curl_multi_setopt(all->multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
    return all;
}

void upstreams_free(struct upstreams *all)
{
    if (!all)
        return;
    curl_multi_cleanup(all->multi);
    alarm_free(all->timer);
    free(all);
}

/* Calls. */

static struct curl_slist *list_lines(const struct buffer *headers)
{
    static const char *const unasked[] = {"Accept", "Content-Type", "Expect"}; /* libcurl would add them */
    struct curl_slist *lines = NULL;
    struct buffer line = {0};
    const char *name, *value;
    for (size_t at = 0; headers_next(headers, &at, &name, &value); buffer_truncate(&line, 0)) {
        buffer_printf(&line, "%s%s%s", name, *value ? ": " : ";", value);
        lines = curl_slist_append(lines, line.data);
    }
    for (size_t i = 0; i < COUNT_OF(unasked); i++, buffer_truncate(&line, 0)) {
        buffer_printf(&line, "%s:", unasked[i]);
        if (!headers_find(headers, unasked[i]))
            lines = curl_slist_append(lines, line.data);
    }
    buffer_free(&line);
    return lines;
}

static void describe(struct call *c, const struct upstream_request *request)
{
    CURL *curl = c->curl;
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, c->lines = list_lines(request->headers));
    if (request->body) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->length);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
    }
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    if (strcmp(request->method, "HEAD") == 0)
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    if (request->address) {
        char *route = xasprintf("::%s:", request->address);
        curl_easy_setopt(curl, CURLOPT_CONNECT_TO, c->route = curl_slist_append(NULL, route));
        free(route);
    }
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)(request->connect_s * 1000));
}

struct upstream *upstream_open(struct upstreams *all, const struct upstream_request *request,
                               struct alarm *alarm)
{
    struct call *c = xmalloc(sizeof *c);
    *c = (struct call){.public.heard_s = clock_seconds(),
                       .all = all,
                       .alarm = alarm,
                       .curl = curl_handle_new_direct(NULL),
                       .body_length = request->length};
    CURL *curl = c->curl;
    describe(c, request);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, c);
    curl_easy_setopt(curl, CURLOPT_MAXAGE_CONN, (long)UNUSED_S);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, (long)KEEP_ALIVE_S);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, (long)KEEP_ALIVE_S);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)INBOX_BYTES);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, c);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, c);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, c);
    if (curl_multi_add_handle(all->multi, curl) != CURLM_OK)
        abort(); /* out of memory, as in xmalloc */
    return &c->public;
}

void upstream_close(struct upstream *u)
{
    struct call *c = (struct call *)u;
    if (!c)
        return;
    release(c);
    buffer_free(&u->headers);
    buffer_free(&c->inbox);
    free(c);
}

void upstream_take(struct upstream *u, struct buffer *to)
{
    struct call *c = (struct call *)u;
    if (c->inbox.length)
        buffer_add(to, c->inbox.data, c->inbox.length);
    buffer_free(&c->inbox);
    if (c->is_paused && c->curl) {
        c->is_paused = false;
        u->heard_s = clock_seconds();
        curl_easy_pause(c->curl, CURLPAUSE_CONT);
    }
}

bool upstream_has_sent(const struct upstream *u)
{
    const struct call *c = (const struct call *)u;
    curl_off_t sent_bytes = 0;
    if (c->curl)
        curl_easy_getinfo(c->curl, CURLINFO_SIZE_UPLOAD_T, &sent_bytes);
    return !c->curl || (u->status && (size_t)sent_bytes >= c->body_length);
}

bool upstream_is_framed(const struct upstream *u)
{
    return headers_find(&u->headers, "Content-Length") ||
           headers_have_word(&u->headers, "Transfer-Encoding", "chunked");
}
