#include "base/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"

bool path_has_suffix(const char *path, const char *suffix)
{
    const size_t length = strlen(path), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(path + length - suffix_length, suffix) == 0;
}

bool path_stays_inside(const char *path)
{
    if (path[0] == '\0' || path[0] == '/')
        return false;
    for (const char *part = path; *part; part += strspn(part, "/")) {
        const size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.')
            return false;
        part += length;
    }
    return true;
}

bool path_file_size(const char *path, uint64_t *size_bytes)
{
    struct stat info;
    const bool found = stat(path, &info) == 0 && S_ISREG(info.st_mode);
    *size_bytes = found ? (uint64_t)info.st_size : 0;
    return found;
}

bool path_cannot_write(const char *path, struct error *err)
{
    const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return error_set(err, full ? ERR_NO_ROOM : ERR_IO, "cannot write %s: %s%s", path, strerror(errno),
                     full ? "; make room and try again" : "");
}

bool path_make_parents(const char *path, struct error *err)
{
    char *folder = xstrdup(path);
    bool ok = true;
    for (char *slash = strchr(folder + (*folder == '/'), '/'); ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        /* The second look is for another process that makes the same folder. */
        ok = folder_exists(folder) || mkdir(folder, 0777) == 0 ||
             (errno == EEXIST && folder_exists(folder)) || path_cannot_write(folder, err);
        *slash = '/';
    }
    free(folder);
    return ok;
}

/* Calls `make` on a name beside `path`, and renames the result. The name is random, as processes on
 * several hosts may share the folder. */
static bool replace(const char *path, int (*make)(const char *content, const char *at), const char *content,
                    struct error *err)
{
    if (!path_make_parents(path, err))
        return false;
    unsigned nonce;
    if (getentropy(&nonce, sizeof nonce) != 0)
        nonce = (unsigned)gettid();
    char *draft = xasprintf("%s.%08x.tmp", path, nonce);
    const bool ok = (make(content, draft) == 0 && rename(draft, path) == 0) || path_cannot_write(path, err);
    if (!ok)
        unlink(draft);
    free(draft);
    return ok;
}

static int make_text_file(const char *text, const char *path)
{
    FILE *file = fopen(path, "wxe");
    if (!file)
        return -1;
    /* Without the sync, a power cut could leave the new name on an empty file. */
    const bool written = fputs(text, file) >= 0 && fflush(file) == 0 && fdatasync(fileno(file)) == 0;
    return fclose(file) == 0 && written ? 0 : -1;
}

bool path_write_text(const char *path, const char *text, struct error *err)
{
    return replace(path, make_text_file, text, err);
}

bool path_write_link(const char *path, const char *target, struct error *err)
{
    return replace(path, symlink, target, err);
}
