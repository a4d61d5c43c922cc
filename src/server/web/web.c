#include "server/web/web.h"

#include "base/alloc.h"

#include "web_files.inc" /* files[], from cmake/web.cmake */

const struct web_file *web_find(const char *path)
{
    return web_file_find(files, COUNT_OF(files), path);
}
