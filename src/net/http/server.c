/* Accepting connections, and closing those that are dead or in the way. */
#include <errno.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/http/connection.h"
#include "net/tls.h"

enum {
    MAX_CONNECTIONS = 1 << 14,
    SPARE_DESCRIPTORS = 32, /* for the rest of the program */
    ALL_METHODS = 0x1ff,    /* or evhttp would refuse some in its own words */
};

static const double PATROL_S = 0.1;
static const double CROWDED_IDLE_S = 1; /* how long an unused connection may keep a new one out */
static const double WARNING_GAP_S = 60;

static void connection_free(struct connection *c)
{
    allowance_set(c->server->memory, &c->held_bytes, 0);
    c->server->n_connections--;
    bufferevent_decref(c->channel);
    evbuffer_free(c->unsent);
    buffer_free(&c->head);
    free(c);
}

static void on_close(struct evhttp_connection *http, void *context)
{
    (void)http;
    struct connection *c = context;
    intake_stop(c);
    call_abandon(c);
    if (c->server->tls)
        tls_say_goodbye(c->channel);
    TAILQ_REMOVE(&c->server->connections, c, link);
    connection_free(c);
}

/* evhttp asks for the channel before it has made its connection, so the rest waits for `adopt`. */
static struct bufferevent *on_accept(struct event_base *base, void *context)
{
    struct http_server *s = context;
    struct connection *c = xcalloc(1, sizeof *c);
    c->server = s;
    c->channel = s->tls ? tls_accept(s->tls, base) : bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    c->unsent = evbuffer_new();
    if (!c->channel || !c->unsent)
        abort(); /* out of memory; given NULL, evhttp would go on without TLS */
    bufferevent_incref(c->channel);
    TAILQ_INSERT_TAIL(&s->accepted, c, link);
    if (++s->n_connections >= s->max_connections)
        evconnlistener_disable(s->listener);
    alarm_ring(s->adoption);
    return c->channel;
}

/* A token must not wait for the next. And a peer whose network has gone sends no sign, so the system asks. */
static void tune_socket(int fd, double idle_s)
{
    const int probe_s = MAX((int)idle_s / 3, 1);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &probe_s, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &probe_s, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){3000 * probe_s}, sizeof(int));
}

/* Runs before the first bytes are read. The argument of a channel's callbacks is evhttp's connection. */
static void adopt(void *context)
{
    struct http_server *s = context;
    for (struct connection *c = TAILQ_FIRST(&s->accepted), *next; c; c = next) {
        next = TAILQ_NEXT(c, link);
        void *http;
        bufferevent_getcb(c->channel, NULL, NULL, NULL, &http);
        if (!(c->http = http)) {
            connection_free(c);
            continue;
        }
        TAILQ_INSERT_TAIL(&s->connections, c, link);
        evhttp_connection_set_closecb(c->http, on_close, c);
        const int fd = bufferevent_getfd(c->channel);
        s->by_descriptor =
            xgrow(s->by_descriptor, &s->descriptor_capacity, (size_t)fd + 1, sizeof(struct connection *));
        s->by_descriptor[fd] = c;
        tune_socket(fd, s->options.idle_s);
        /* A timeout for reading would cut long replies too, so intake.c keeps that time. */
        const int64_t idle_us = (int64_t)(s->options.idle_s * 1e6);
        bufferevent_set_timeouts(c->channel, NULL, &(struct timeval){idle_us / 1000000, idle_us % 1000000});
        intake_start(c);
    }
    TAILQ_INIT(&s->accepted);
}

/* The socket stays readable, so trying again at once would spin. The patrol turns the listener back on. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    (void)context;
    evconnlistener_disable(listener);
}

/* evhttp does not read while a reply is awaited, and ends the process if it is made to. So ask the system. */
static void close_hung_up(struct http_server *s)
{
    struct pollfd *watches = xcalloc(s->n_connections, sizeof *watches);
    size_t n = 0;
    for (const struct connection *c = TAILQ_FIRST(&s->connections); c; c = TAILQ_NEXT(c, link))
        if (c->call)
            watches[n++] = (struct pollfd){.fd = bufferevent_getfd(c->channel), .events = POLLRDHUP};
    if (n && poll(watches, n, 0) > 0)
        for (size_t i = 0; i < n; i++)
            if (watches[i].revents)
                evhttp_connection_free(s->by_descriptor[watches[i].fd]->http);
    free(watches);
}

static bool is_unused(const struct connection *c, double now_s)
{
    return c->state == RECEIVING && c->received_bytes == 0 && now_s - c->since_s > CROWDED_IDLE_S;
}

static void patrol(void *context)
{
    struct http_server *s = context;
    const double now_s = clock_seconds();
    const bool is_crowded = s->n_connections >= s->max_connections;
    if (is_crowded && now_s > s->warned_s + WARNING_GAP_S) {
        log_warning("all %zu connections are taken, so new ones wait; see `ulimit -n`", s->max_connections);
        s->warned_s = now_s;
    }
    close_hung_up(s);
    for (struct connection *c = TAILQ_FIRST(&s->connections), *next; c; c = next) {
        next = TAILQ_NEXT(c, link);
        if (is_crowded && is_unused(c, now_s))
            evhttp_connection_free(c->http);
        else
            intake_check_time(c, now_s);
    }
    if (s->n_connections < s->max_connections)
        evconnlistener_enable(s->listener);
    alarm_set(s->patrol, PATROL_S);
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct http_server *s = context;
    struct bufferevent *channel = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    intake_take_request(s->by_descriptor[bufferevent_getfd(channel)], request);
}

/* Raises the limit on descriptors as far as is useful. */
static size_t connections_allowed(const struct http_server_options *o)
{
    const size_t each = 1 + o->extra_descriptors_each, spare = SPARE_DESCRIPTORS + o->extra_descriptors;
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    const struct rlimit raised = {MIN(limit.rlim_max, MAX_CONNECTIONS * each + spare), limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    return MIN((limit.rlim_cur - MIN(limit.rlim_cur / 2, spare)) / each, MAX_CONNECTIONS);
}

static bool start_listening(struct http_server *s, struct error *err)
{
    const int fd = address_listen(&s->options.address, err);
    if (fd < 0)
        return false;
    s->url = xasprintf("%s://%s", s->tls ? "https" : "http", address_format(&s->options.address).text);
    s->listener = evconnlistener_new(io_loop_base(s->loop), NULL, NULL,
                                     LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    s->http = evhttp_new(io_loop_base(s->loop));
    if (!s->listener || !s->http || !evhttp_bind_listener(s->http, s->listener))
        return error_set(err, ERR_IO, "cannot serve %s: %s", s->url, strerror(errno));
    evconnlistener_set_error_cb(s->listener, on_accept_error);
    evhttp_set_allowed_methods(s->http, ALL_METHODS);
    evhttp_set_default_content_type(s->http, NULL);
    evhttp_set_bevcb(s->http, on_accept, s);
    evhttp_set_gencb(s->http, on_request, s);
    return true;
}

struct http_server *http_server_open(struct io_loop *loop, const struct http_server_options *options,
                                     struct allowance *memory, struct http_handlers handlers,
                                     struct error *err)
{
    struct http_server *s = xmalloc(sizeof *s);
    *s = (struct http_server){.loop = loop,
                              .options = *options,
                              .handlers = handlers,
                              .memory = memory,
                              .adoption = alarm_new(loop, adopt, s),
                              .patrol = alarm_new(loop, patrol, s),
                              .max_connections = connections_allowed(options),
                              .warned_s = -WARNING_GAP_S};
    TAILQ_INIT(&s->accepted);
    TAILQ_INIT(&s->connections);
    if ((options->tls_chain && !(s->tls = tls_open(options->tls_chain, options->tls_key, err))) ||
        !start_listening(s, err)) {
        http_server_close(s);
        return NULL;
    }
    alarm_set(s->patrol, PATROL_S);
    return s;
}

void http_server_close(struct http_server *s)
{
    if (!s)
        return;
    adopt(s);
    if (s->http)
        evhttp_free(s->http);
    SSL_CTX_free(s->tls);
    alarm_free(s->adoption);
    alarm_free(s->patrol);
    free(s->by_descriptor);
    free(s->url);
    free(s);
}

const char *http_server_url(const struct http_server *s)
{
    return s->url;
}

size_t http_server_connections(const struct http_server *s)
{
    return s->n_connections;
}

size_t http_server_max_connections(const struct http_server *s)
{
    return s->max_connections;
}

bool http_server_is_quiet(const struct http_server *s)
{
    for (const struct connection *c = TAILQ_FIRST(&s->connections); c; c = TAILQ_NEXT(c, link))
        if (c->state == REPLYING || evbuffer_get_length(bufferevent_get_output(c->channel)))
            return false;
    return true;
}
