/* The files of a web page that is built into the program, by cmake/web.cmake. */
#pragma once

#include "net/http_server.h"

struct web_file {
    const char *path; /* such as "/" for the page, and "/web/NAME" for what it loads */
    const char *content_type;
    const unsigned char *bytes;
    size_t length;
};

/* The file at a URL's path, which has no query; or NULL. */
const struct web_file *web_file_find(const struct web_file *files, size_t n_files, const char *path);

/* Adds the headers with which every such file is sent. */
void web_file_add_headers(struct http_call *call);
