/* The little that cairn needs to know of URLs. The caller frees each result. */
#pragma once

#include <stdbool.h>

/* "https://host:443", without user or password. NULL unless `url` is a valid http or https URL. */
char *url_origin(const char *url);

/* Whether a valid URL has anything, or an "@" alone, before its host. */
bool url_has_user(const char *url);

/* Percent-encodes all but letters, digits, "-._~" and the characters of `keep`. */
char *url_escape(const char *text, const char *keep);
