#include "server/fetch.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"
#include "net/http_client.h"
#include "net/url.h"

enum { MAX_URLS = 512, MAX_PORT = 65535 };

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

/* A host as the list or a URL writes it. The name points into that text. */
struct host {
    const char *name;
    size_t length;
    bool is_suffix; /* the name begins with a dot, and stands for all that end so */
    long port;      /* 0 for the scheme's own */
};

/* Returns what follows the host, or NULL if there is none. */
static const char *scan_host(const char *at, struct host *h)
{
    *h = (struct host){.is_suffix = at[0] == '*' && at[1] == '.'};
    h->name = at += h->is_suffix;
    if (*at == '[') {
        at += 1 + strspn(at + 1, "0123456789abcdefABCDEF:.");
        if (*at++ != ']')
            return NULL;
    } else {
        at += strspn(at, NAME_CHARACTERS);
    }
    h->length = (size_t)(at - h->name);
    if (h->length == h->is_suffix || (*h->name == '.') != h->is_suffix)
        return NULL;
    if (*at != ':')
        return at;
    h->port = strtol(at + 1, NULL, 10);
    const size_t n_digits = strspn(at + 1, "0123456789");
    return n_digits && h->port > 0 && h->port <= MAX_PORT ? at + 1 + n_digits : NULL;
}

/* Reads the entry at *at and moves to the next. False at the list's end, or at a faulty entry. */
static bool next_entry(const char **at, struct host *entry)
{
    *at += strspn(*at, ", ");
    const char *end = scan_host(*at, entry);
    if (!end || (*end && *end != ',' && *end != ' '))
        return false;
    *at = end;
    return true;
}

bool fetch_check_rules(const struct fetch_rules *rules, struct error *err)
{
    const char *at = rules->hosts ? rules->hosts : "";
    for (struct host entry; next_entry(&at, &entry);)
        continue;
    return !*at ||
           error_set(err, ERR_USAGE, "--fetch-hosts takes NAME, NAME:PORT or *.NAME, but not \"%.*s\"",
                     (int)strcspn(at, ", "), at);
}

static bool covers(const struct host *entry, const struct host *h, long usual_port)
{
    return h->port == (entry->port ? entry->port : usual_port) &&
           (entry->is_suffix ? h->length > entry->length : h->length == entry->length) &&
           strncasecmp(h->name + h->length - entry->length, entry->name, entry->length) == 0;
}

static bool is_listed(const char *list, const char *origin)
{
    struct host h;
    const char *end = scan_host(strstr(origin, "://") + strlen("://"), &h);
    if (!end || *end || h.is_suffix)
        return false;
    const long usual_port = strncmp(origin, "https:", strlen("https:")) == 0 ? 443 : 80;
    for (struct host entry; next_entry(&list, &entry);)
        if (covers(&entry, &h, usual_port))
            return true;
    return false;
}

struct transfer {
    const struct fetch_rules *rules;
    struct fetch_tally *tally;
    struct buffer *out;
    int n_visits;
};

/* The origin comes from the parser that will make the connection, so the two cannot disagree. */
static bool may_visit(void *context, const char *url, const char *origin, struct error *err)
{
    struct transfer *t = context;
    const char *subject = t->n_visits++ ? "a redirect" : "the URL";
    if (url_has_user(url))
        return error_set(err, ERR_INVALID, "%s holds a user name or password, which is never sent", subject);
    return is_listed(t->rules->hosts, origin) ||
           error_set(err, ERR_INVALID, "%s leads to %s, which is not among the server's --fetch-hosts",
                     subject, origin);
}

static bool keep(void *context, const struct http_reply *reply, const char *bytes, size_t length,
                 struct error *err)
{
    (void)reply;
    struct transfer *t = context;
    if (length > t->rules->most_bytes - t->tally->bytes)
        return error_set(err, ERR_INVALID, "a request may fetch %s in all (--fetch-size)",
                         format_bytes(t->rules->most_bytes).text);
    t->tally->bytes += length;
    buffer_add(t->out, bytes, length);
    return true;
}

static bool download(struct transfer *t, const char *url, double left_s, struct error *err)
{
    struct http_client *client = http_client_new(&(struct http_options){.timeout_s = left_s});
    const struct http_request request = {
        .url = url, .total_s = left_s, .may_visit = may_visit, .on_body = keep, .context = t};
    const bool is_done = http_send(client, &request, err) == HTTP_DONE;
    const long status = http_last_reply(client)->status;
    http_client_free(client);
    return is_done && (status == 200 || error_set(err, ERR_INVALID, "its host answered %ld", status));
}

static bool fetch(const void *context, const char *url, struct fetch_tally *tally, struct buffer *out,
                  struct error *err)
{
    const struct fetch_rules *rules = context;
    if (++tally->n_urls > MAX_URLS)
        return error_set(err, ERR_INVALID, "a request may fetch %d URLs at most", MAX_URLS);
    struct transfer t = {.rules = rules, .tally = tally, .out = out};
    const double start_s = clock_seconds(), left_s = rules->timeout_s - tally->seconds;
    const bool ok = left_s > 0 && download(&t, url, left_s, err);
    tally->seconds += clock_seconds() - start_s;
    if (ok)
        return true;
    if (tally->seconds >= rules->timeout_s)
        error_set(err, ERR_INVALID, "a request may fetch for %g s in all (--fetch-timeout)",
                  rules->timeout_s);
    err->code = ERR_INVALID; /* the client can send the file itself, whatever went wrong */
    return error_prefix(err, "cannot fetch it");
}

void fetch_offer(struct service *service, const struct fetch_rules *rules)
{
    service->fetch = rules->hosts ? fetch : NULL;
    service->fetch_context = rules;
}
