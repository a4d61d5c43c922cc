#include "gateway/contact.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "net/url.h"

/* A name that ends in "-" stands for all that begin so. */
static const char *const OF_ONE_HOP[] = {"Connection",
                                         "Keep-Alive",
                                         "Proxy-",
                                         "TE",
                                         "Trailer",
                                         "Transfer-Encoding",
                                         "Upgrade",
                                         "HTTP2-Settings",
                                         "Content-Length",
                                         "Access-Control-",
                                         "X-Cairn-",
                                         "X-Request-Id",
                                         NULL};
/* The gateway has judged the site itself, and must be able to read the reply. */
static const char *const NOT_FOR_WORKERS[] = {"Host", "Origin", "Expect", "Accept-Encoding", NULL};
static const char *const KEYS[] = {"Authorization", "X-Api-Key", NULL};
static const char *const NOT_FOR_CLIENTS[] = {"Date", "Content-Type", "Request-Id", "Vary", "Alt-Svc", NULL};

static bool is_among(const char *name, const char *const *names)
{
    for (; *names; names++) {
        const size_t length = strlen(*names);
        if (strncasecmp(name, *names, length) == 0 && ((*names)[length - 1] == '-' || !name[length]))
            return true;
    }
    return false;
}

/* A name with a blank in it, or a value with a line's end, could be read as another header further on. */
static bool may_cross(const struct buffer *all, const char *name, const char *value)
{
    return *name && !strpbrk(name, " \t\r\n;") && !strpbrk(value, "\r\n") && !is_among(name, OF_ONE_HOP) &&
           !headers_have_word(all, "Connection", name);
}

struct upstream *contact_open(struct core *c, const struct replica *r, struct upstream_request request,
                              struct buffer *headers, struct alarm *alarm)
{
    headers_add(headers, FIGURES_HEADER, "1");
    if (c->shared.worker_key) {
        char *bearer = xasprintf("Bearer %s", c->shared.worker_key);
        headers_add(headers, "Authorization", bearer);
        free(bearer);
    }
    /* A certificate is for the name, and not for each of its addresses. */
    const bool needs_name = r->name && strncmp(r->url, "https:", strlen("https:")) == 0;
    char *url = xasprintf("%s%s", needs_name ? r->name : r->url, request.url);
    char *address = needs_name ? url_host(r->url) : NULL;
    request.url = url;
    request.address = address;
    request.headers = headers;
    struct upstream *u = upstream_open(c->upstreams, &request, alarm);
    free(url);
    free(address);
    return u;
}

/* The path is made from the one that was judged, so that a worker cannot read it otherwise. */
char *contact_target(const struct http_call *call)
{
    char *path = url_escape(http_call_path(call), "/:@");
    char *query = url_escape(http_call_query(call), "%&=+/?:@!$'()*,;[]");
    char *target = xasprintf("%s%s%s", path, *query ? "?" : "", query);
    free(path);
    free(query);
    return target;
}

static void collect(void *all, const char *name, const char *value)
{
    headers_add(all, name, value);
}

void contact_take_headers(const struct core *c, const struct http_call *call, struct buffer *headers)
{
    struct buffer all = {0};
    const char *name, *value, *hop = http_call_header(call, "Connection");
    headers_add(&all, "Connection", hop ? hop : ""); /* first, where each search finds it at once */
    http_call_each_header(call, collect, &all);
    for (size_t at = 0; headers_next(&all, &at, &name, &value);)
        if (may_cross(&all, name, value) && !is_among(name, NOT_FOR_WORKERS) &&
            !(c->shared.worker_key && is_among(name, KEYS)))
            headers_add(headers, name, value);
    headers_add(headers, "X-Request-Id", http_call_id(call));
    buffer_free(&all);
}

static bool has_prefill_pool(const struct fleet *f)
{
    for (size_t i = 0; i < f->n_replicas; i++)
        if (f->replicas[i]->pool == POOL_PREFILL)
            return true;
    return false;
}

void contact_add_pairing(const struct core *c, const struct ticket *t, struct buffer *headers)
{
    const char *key = c->options->handover_key;
    if (t->prefill) {
        headers_add(headers, PREFILL_HEADER, t->prefill->url);
        headers_add(headers, VOUCHER_HEADER, key ? voucher_sign(key, t->prefill->url).text : "none");
    } else if (t->replica->pool == POOL_DECODE && t->replica->report.is_known &&
               has_prefill_pool(&c->shared.fleet)) {
        headers_add(headers, PREFILL_HEADER, NO_PREFILL); /* its own list may have another version's */
    }
}

void contact_give_headers(const struct upstream *u, const struct replica *r, struct http_call *call)
{
    const char *name, *value;
    for (size_t at = 0; headers_next(&u->headers, &at, &name, &value);)
        if (may_cross(&u->headers, name, value) && !is_among(name, NOT_FOR_CLIENTS))
            http_call_add_header(call, name, value);
    char id[24];
    snprintf(id, sizeof id, "%" PRIu64, r->id);
    http_call_add_header(call, "X-Cairn-Replica", id);
    http_call_add_header(call, "X-Cairn-Version", r->version);
}
