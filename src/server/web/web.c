#include "server/web/web.h"

#include <string.h>

#include "base/alloc.h"

/* The page may load its own files and talk to its own server, and nothing else. Trusted Types make
 * the browser refuse any string as HTML, so no slip in a script can turn a reply into markup. */
static const struct web_header headers[] = {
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
    {NULL, NULL},
};

#include "web_files.inc" /* files[], from cmake/web.cmake */

const struct web_file *web_find(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (strcmp(files[i].path, path) == 0)
            return &files[i];
    return NULL;
}
