#include "gateway/web/page.h"

#include <string.h>

#include "base/alloc.h"
#include "net/web_file.h"

#include "status_files.inc" /* files[], from cmake/web.cmake */

static const struct web_file *find_file(const char *path)
{
    return web_file_find(files, COUNT_OF(files), strcmp(path, "/admin") == 0 ? "/status" : path);
}

const struct gateway_part page_part = {.name = "page", .find_file = find_file};
