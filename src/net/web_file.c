#include "net/web_file.h"

#include <string.h>

#include "base/alloc.h"

/* A page may load its own files and talk to its own server, and nothing else. Trusted Types make
 * the browser refuse any string as HTML, so no slip in a script can turn a reply into markup. */
static const struct {
    const char *name, *value;
} headers[] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
     "connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"X-DNS-Prefetch-Control", "off"}, /* a link in a reply is not looked up until it is followed */
    {"Referrer-Policy", "no-referrer"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Cache-Control", "no-cache"},
};

const struct web_file *web_file_find(const struct web_file *files, size_t n_files, const char *path)
{
    for (size_t i = 0; i < n_files; i++)
        if (strcmp(files[i].path, path) == 0)
            return &files[i];
    return NULL;
}

void web_file_add_headers(struct http_call *call)
{
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        http_call_add_header(call, headers[i].name, headers[i].value);
}
