#include "checkpoint/hub/partial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"

enum { CHUNK_BYTES = 1 << 20 };

typedef bool take_bytes(struct partial *p, const void *bytes, size_t length, struct error *err);

static bool count(struct partial *p, const void *bytes, size_t length, struct error *err)
{
    (void)err;
    digest_add(p->digest, bytes, length);
    *p->progress = p->size_bytes += length;
    return true;
}

/* Starts the hash afresh, and passes the first `size_bytes` of `source` to `take`. */
static bool start_from(struct partial *p, const char *source, uint64_t size_bytes, take_bytes *take,
                       struct error *err)
{
    digest_free(p->digest);
    p->digest = digest_new(p->file->hash, p->file->size_bytes);
    *p->progress = p->size_bytes = 0;
    const int fd = open(source, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, ERR_IO, "cannot read %s: %s", source, strerror(errno));
    char *chunk = xmalloc(CHUNK_BYTES);
    bool ok = true;
    while (ok && p->size_bytes < size_bytes) {
        const size_t length = MIN(size_bytes - p->size_bytes, CHUNK_BYTES);
        ok = file_read_at(fd, source, p->size_bytes, chunk, length, err) && take(p, chunk, length, err);
    }
    free(chunk);
    close(fd);
    return ok;
}

bool partial_open(struct partial *p, struct error *err)
{
    p->fd = -1;
    if (!path_make_parents(p->path, err))
        return false;
    p->fd = open(p->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    uint64_t size_bytes;
    if (p->fd < 0 || !path_file_size(p->path, &size_bytes))
        return path_cannot_write(p->path, err);
    return partial_cut(p, MIN(size_bytes, p->file->size_bytes), err);
}

void partial_close(struct partial *p)
{
    uint64_t size_bytes;
    if (p->fd >= 0 && close(p->fd) == 0 && path_file_size(p->path, &size_bytes) && size_bytes == 0)
        unlink(p->path);
    digest_free(p->digest);
}

bool partial_append(struct partial *p, const void *bytes, size_t length, struct error *err)
{
    for (size_t done = 0; done < length;) {
        const char *rest = (const char *)bytes + done;
        const ssize_t n = pwrite(p->fd, rest, length - done, (off_t)p->size_bytes);
        if (n < 0 && errno == EINTR)
            continue;
        if (n < 0)
            return path_cannot_write(p->path, err);
        count(p, rest, (size_t)n, err);
        done += (size_t)n;
    }
    return true;
}

bool partial_cut(struct partial *p, uint64_t size_bytes, struct error *err)
{
    if (ftruncate(p->fd, (off_t)size_bytes) != 0)
        return path_cannot_write(p->path, err);
    return start_from(p, p->path, size_bytes, count, err);
}

bool partial_copy(struct partial *p, const char *source, struct error *err)
{
    return start_from(p, source, p->file->size_bytes, partial_append, err);
}

bool partial_publish(struct partial *p, const char *path, struct error *err)
{
    if (!digest_matches(p->digest))
        return partial_cut(p, 0, err) &&
               error_set(err, ERR_CORRUPT,
                         "what arrived does not have the published hash (checksum mismatch)");
    /* The data goes first, or a power cut could leave a hollow file under the final name. */
    if (fsync(p->fd) != 0 && errno != EINVAL)
        return path_cannot_write(p->path, err);
    return path_make_parents(path, err) && (rename(p->path, path) == 0 || path_cannot_write(path, err));
}

bool file_has_hash(const char *path, const struct remote_file *file, _Atomic uint64_t *progress)
{
    struct partial reader = {.file = file, .progress = progress};
    struct error unreadable;
    const bool good =
        start_from(&reader, path, file->size_bytes, count, &unreadable) && digest_matches(reader.digest);
    digest_free(reader.digest);
    return good;
}
