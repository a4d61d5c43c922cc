#include "net/url.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "net/address.h"

char *url_origin(const char *url)
{
    char *scheme = NULL, *host = NULL, *port = NULL, *origin = NULL;
    CURLU *parts = curl_url();
    if (parts && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
        (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
        curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK)
        origin = xasprintf("%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return origin;
}

bool url_has_user(const char *url)
{
    const char *authority = url + strcspn(url, "/");
    authority += strspn(authority, "/");
    return memchr(authority, '@', strcspn(authority, "/?#")) != NULL;
}

char *url_base(const char *url)
{
    char *origin = url_origin(url), *base = NULL;
    if (origin && !url_has_user(url) && !strpbrk(url, "?#")) {
        const char *path = url + strcspn(url, "/");
        path += strspn(path, "/");
        path += strcspn(path, "/");
        int length = (int)strlen(path);
        while (length > 0 && path[length - 1] == '/')
            length--;
        base = xasprintf("%s%.*s", origin, length, path);
    }
    free(origin);
    return base;
}

static const char *find_host(const char *base, int *length)
{
    const char *host = strstr(base, "://") + strlen("://");
    *length = (int)((const char *)memrchr(host, ':', strcspn(host, "/")) - host);
    return host;
}

char *url_host(const char *base)
{
    int length;
    const char *host = find_host(base, &length);
    return xstrndup(host, (size_t)length);
}

char *url_with_host(const char *base, const char *host)
{
    int length;
    const char *old = find_host(base, &length);
    return xasprintf("%.*s%s%s", (int)(old - base), base, host, old + length);
}

bool url_is_loopback(const char *url)
{
    char *origin = url_origin(url), *host = url_host(origin);
    struct address address;
    const bool is_numeric = *host == '[' || !host[strspn(host, "0123456789.")];
    const bool is_loopback =
        is_numeric ? address_resolve(&address, host, 0, &(struct error){0}) && address_is_loopback(&address)
                   : strcasecmp(host, "localhost") == 0;
    free(host);
    free(origin);
    return is_loopback;
}

char *url_escape(const char *text, const char *keep)
{
    struct buffer out = {0};
    buffer_add_text(&out, "");
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if ((*at < 0x80 && isalnum(*at)) || strchr("-._~", *at) || strchr(keep, *at))
            buffer_add_char(&out, (char)*at);
        else
            buffer_printf(&out, "%%%02X", *at);
    }
    return out.data;
}
