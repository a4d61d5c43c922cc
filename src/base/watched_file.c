#include "base/watched_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/checksum.h"

enum { SAMPLED_BLOCKS = 64 };

static bool cannot_read(const struct watched_file *f, int failure, struct error *err)
{
    return error_set(err, ERR_IO, "cannot read %s: %s", f->path, strerror(failure));
}

static bool has_changed(const struct watched_file *f, struct error *err)
{
    return error_set(err, ERR_IO, "%s has changed since it was opened; restore it, or start again", f->path);
}

/* Blocks at even distances, with the first and the last. Returns the errno of a failure, or 0. */
static int take_sample(int fd, uint64_t size_bytes, uint64_t *sample)
{
    _Alignas(DISK_BLOCK_BYTES) char block[DISK_BLOCK_BYTES];
    const uint64_t n_blocks = CEIL_DIV(size_bytes, DISK_BLOCK_BYTES);
    const uint64_t n_taken = MIN(n_blocks, SAMPLED_BLOCKS);
    *sample = 0;
    for (uint64_t i = 0; i < n_taken; i++) {
        const uint64_t index = i ? (n_blocks - 1) * i / (n_taken - 1) : 0;
        struct disk_read read = {fd, index * DISK_BLOCK_BYTES, block, .size_bytes = sizeof block};
        const int failure = disk_read_now(&read);
        if (failure)
            return failure;
        *sample = checksum(block, read.done_bytes, *sample);
    }
    return 0;
}

static bool is_the_same(struct watched_file *f, int fd, struct timespec *changed, struct error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return cannot_read(f, errno, err);
    if ((uint64_t)info.st_size != f->size_bytes)
        return error_set(err, ERR_IO,
                         "%s has %" PRIu64 " bytes, but had %" PRIu64
                         " when it was opened; restore it, or start again",
                         f->path, (uint64_t)info.st_size, f->size_bytes);
    *changed = info.st_mtim;
    /* A file system refuses direct reads either here, or at the first of them. */
    uint64_t sample = 0;
    f->is_direct = f->is_direct && fcntl(fd, F_SETFL, O_DIRECT) == 0 && take_sample(fd, 1, &sample) != EINVAL;
    const int failure =
        fcntl(fd, F_SETFL, f->is_direct ? O_DIRECT : 0) ? errno : take_sample(fd, f->size_bytes, &sample);
    return failure ? cannot_read(f, failure, err) : sample == f->sample || has_changed(f, err);
}

static bool open_path(struct watched_file *f, struct error *err)
{
    const int fd = open(f->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a named pipe must not make us wait */
    if (fd < 0)
        return cannot_read(f, errno, err);
    struct timespec changed = {0};
    const bool ok = is_the_same(f, fd, &changed, err) &&
                    (f->fd < 0 || dup3(fd, f->fd, O_CLOEXEC) >= 0 || cannot_read(f, errno, err));
    if (ok && f->fd < 0)
        f->fd = fd;
    else
        close(fd);
    if (ok) {
        f->changed = changed;
        f->n_openings++;
    }
    return ok;
}

bool watched_open(struct watched_file *f, const char *path, int like_fd, bool direct, struct error *err)
{
    *f = (struct watched_file){.path = path, .fd = -1, .is_direct = direct};
    struct stat info;
    if (fstat(like_fd, &info) != 0)
        return cannot_read(f, errno, err);
    f->size_bytes = (uint64_t)info.st_size;
    const int failure = take_sample(like_fd, f->size_bytes, &f->sample);
    return failure ? cannot_read(f, failure, err) : open_path(f, err);
}

void watched_close(struct watched_file *f)
{
    close(f->fd);
}

/* A write sets the time before it changes any byte. */
static bool is_untouched(const struct watched_file *f)
{
    struct stat info;
    return fstat(f->fd, &info) == 0 && (uint64_t)info.st_size == f->size_bytes &&
           info.st_mtim.tv_sec == f->changed.tv_sec && info.st_mtim.tv_nsec == f->changed.tv_nsec;
}

bool watched_confirm(struct watched_file *f, struct disk_read *read, size_t needed_bytes, unsigned n_openings,
                     struct error *err)
{
    if (n_openings == f->n_openings && read->done_bytes >= needed_bytes && is_untouched(f))
        return true;
    if ((n_openings == f->n_openings || !is_untouched(f)) && !open_path(f, err))
        return false;
    const int failure = disk_read_now(read);
    if (failure)
        return cannot_read(f, failure, err);
    return (read->done_bytes >= needed_bytes && is_untouched(f)) || has_changed(f, err);
}
