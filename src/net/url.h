/* The little that cairn needs to know of URLs. The caller frees each result. */
#pragma once

/* "https://host:443", without user or password. NULL unless `url` is a valid http or https URL. */
char *url_origin(const char *url);

/* Percent-encodes all but letters, digits, "-._~" and the characters of `keep`. */
char *url_escape(const char *text, const char *keep);
