#include "net/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/alloc.h"

/* Moves to the next item of a list, and returns its length: 0 at the end. */
static size_t next_item(const char **list)
{
    if (!*list)
        return 0;
    *list += strspn(*list, ", ");
    return strcspn(*list, ", ");
}

static bool is_listed(const char *list, const char *word)
{
    for (size_t n; (n = next_item(&list)); list += n) {
        const size_t length = n - (list[n - 1] == '/'); /* as an address bar shows an origin */
        if ((n == 1 && *list == '*') || (strlen(word) == length && strncasecmp(list, word, length) == 0))
            return true;
    }
    return false;
}

bool access_check_key_form(const char *key, const char *what, struct error *err)
{
    if (key && !*key)
        return error_set(err, ERR_USAGE, "%s is empty", what);
    for (const char *c = key; c && *c; c++)
        if (*c <= ' ' || *c > '~')
            return error_set(err, ERR_USAGE, "%s may hold only printable ASCII, without spaces or line ends",
                             what);
    return true;
}

bool access_check_settings(const struct access *a, struct error *err)
{
    if (!access_check_key_form(a->key, "the API key", err))
        return false;
    const char *list = a->origins;
    for (size_t n; (n = next_item(&list)); list += n) {
        const char *slashes = memmem(list, n - 1, "://", 3);
        const bool has_path = slashes && memchr(slashes + 3, '/', (size_t)(list + n - 1 - (slashes + 3)));
        if (!(n == 1 && *list == '*') && (!slashes || has_path))
            return error_set(err, ERR_USAGE,
                             "--allow-origin has \"%.*s\", but an origin looks like https://example.com:8443",
                             (int)n, list);
    }
    return true;
}

static bool is_our_host(const struct access *a, const char *host)
{
    const bool is_v6 = host[0] == '[';
    char *name = xstrndup(host + is_v6, strcspn(host + is_v6, is_v6 ? "]" : ":"));
    struct in6_addr ignored;
    const bool ours = inet_pton(is_v6 ? AF_INET6 : AF_INET, name, &ignored) == 1 ||
                      is_listed("localhost,localhost.", name) || is_listed(a->own_host, name) ||
                      is_listed(a->hosts, name) || is_listed(a->hosts, host);
    free(name);
    return ours;
}

bool access_check_site(const struct access *a, const struct http_call *call, struct error *err)
{
    const char *host = http_call_header(call, "Host"), *origin = http_call_header(call, "Origin");
    if (host && !is_our_host(a, host))
        return error_set(err, ERR_INVALID, "the Host header is not a name of this server; see --allow-host");
    /* The scheme is not compared, since a proxy in front may have taken off TLS. */
    const char *slashes = origin ? strstr(origin, "://") : NULL;
    const bool is_own = slashes && host && strcasecmp(slashes + 3, host) == 0;
    if (origin && !is_own && !is_listed(a->origins, origin))
        return error_set(err, ERR_INVALID,
                         "pages of this Origin may not call the server; see --allow-origin");
    return true;
}

/* Digests are compared, so that the time tells nothing, not even the key's length. */
static bool is_key(const struct access *a, const char *offered)
{
    unsigned char ours[SHA256_DIGEST_LENGTH], theirs[SHA256_DIGEST_LENGTH];
    return offered && SHA256((const unsigned char *)a->key, strlen(a->key), ours) &&
           SHA256((const unsigned char *)offered, strlen(offered), theirs) &&
           CRYPTO_memcmp(ours, theirs, sizeof ours) == 0;
}

bool access_check_key(const struct access *a, const struct http_call *call, struct error *err)
{
    static const char scheme[] = "Bearer ";
    const char *bearer = http_call_header(call, "Authorization"),
               *plain = http_call_header(call, "X-Api-Key");
    bearer = bearer && strncasecmp(bearer, scheme, strlen(scheme)) == 0 ? bearer + strlen(scheme) : NULL;
    if (!a->key || is_key(a, bearer ? bearer + strspn(bearer, " ") : NULL) || is_key(a, plain))
        return true;
    return error_set(err, ERR_INVALID,
                     "the API key is %s; send it as \"Authorization: Bearer KEY\" or x-api-key",
                     bearer || plain ? "wrong" : "missing");
}

void access_refuse_path(const struct http_call *call, struct error *err)
{
    error_set(err, ERR_NOT_FOUND,
              "there is nothing at %.200s; the base URL ends in /v1 for OpenAI's clients, and has no path "
              "for Anthropic's",
              http_call_path(call));
}

bool access_is_preflight(const struct http_call *call)
{
    return strcmp(http_call_method(call), "OPTIONS") == 0 && http_call_header(call, "Origin") &&
           http_call_header(call, "Access-Control-Request-Method");
}

void access_add_headers(const struct access *a, struct http_call *call)
{
    const char *origin = http_call_header(call, "Origin");
    if (a->origins)
        http_call_add_header(call, "Vary", "Origin");
    if (!origin || !is_listed(a->origins, origin))
        return;
    http_call_add_header(call, "Access-Control-Allow-Origin", origin);
    http_call_add_header(call, "Access-Control-Expose-Headers", "X-Request-Id, Request-Id, Retry-After");
    if (!access_is_preflight(call))
        return;
    const char *wanted = http_call_header(call, "Access-Control-Request-Headers");
    if (wanted)
        http_call_add_header(call, "Access-Control-Allow-Headers", wanted);
    http_call_add_header(call, "Access-Control-Allow-Methods", "GET, HEAD, POST, DELETE");
    http_call_add_header(call, "Access-Control-Max-Age", "600");
}
