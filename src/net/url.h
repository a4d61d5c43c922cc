/* The little that cairn needs to know of URLs. The caller frees each result. */
#pragma once

#include <stdbool.h>

/* "https://host:443", without user or password. NULL unless `url` is a valid http or https URL. */
char *url_origin(const char *url);

/* Whether a valid URL has anything, or an "@" alone, before its host. */
bool url_has_user(const char *url);

/* Its origin and its path, without a final slash. NULL unless `url` is valid, and has no more than those. */
char *url_base(const char *url);

/* Both take what url_base gave. An IPv6 address has its brackets. */
char *url_host(const char *base);
char *url_with_host(const char *base, const char *host);

/* Whether a valid URL's host is localhost, or a loopback address in numbers. */
bool url_is_loopback(const char *url);

/* Percent-encodes all but letters, digits, "-._~" and the characters of `keep`. */
char *url_escape(const char *text, const char *keep);
