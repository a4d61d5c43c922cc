/* The web page: the HTML, CSS and JavaScript files of this folder, built into the program.
 *
 * They hold no secret, so the server sends them without asking for the API key. The page asks for
 * the key when the API refuses a request. Everything here is constant; any thread may call. */
#pragma once

#include "net/web_file.h"

/* The file at a URL's path, which has no query; or NULL. */
const struct web_file *web_find(const char *path);
