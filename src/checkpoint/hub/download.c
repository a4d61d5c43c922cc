#include "checkpoint/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/units.h"
#include "checkpoint/hub/transfer.h"

enum {
    MAX_WORKERS = 8,
    MAX_FAILED_FILES = 3, /* with this many the fault is not in the files, and no more are begun */
    PROGRESS_TICK_MS = 20,
};

static bool has_size(const char *path, uint64_t expected)
{
    uint64_t size_bytes;
    return path && path_file_size(path, &size_bytes) && size_bytes == expected;
}

/* Changes whenever the file does. */
static char *stamp_text(const char *path)
{
    struct stat info = {0};
    stat(path, &info);
    return xasprintf("%ju %jd.%09ld\n", (uintmax_t)info.st_ino, (intmax_t)info.st_mtim.tv_sec,
                     info.st_mtim.tv_nsec);
}

static bool write_stamp(const struct download *d, struct error *err)
{
    char *text = stamp_text(d->path);
    const bool ok = path_write_text(d->stamp, text, err);
    free(text);
    return ok;
}

bool download_is_current(const struct download *d)
{
    if (!has_size(d->path, d->file.size_bytes))
        return false;
    if (d->named_by_hash && d->trust_name)
        return true;
    char *now = stamp_text(d->path);
    struct buffer then = {0};
    struct error absent;
    const bool unchanged = file_read(d->stamp, &then, &absent) && strcmp(then.data, now) == 0;
    buffer_free(&then);
    free(now);
    return unchanged;
}

/* Returns a descriptor whose closing ends the lock, or -1. A file system without locks is used without. */
static int take_lock(const struct download *d, struct error *err)
{
    if (!path_make_parents(d->lock, err))
        return -1;
    for (;;) {
        const int fd = open(d->lock, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (fd < 0) {
            path_cannot_write(d->lock, err);
            return -1;
        }
        if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
            log_note("Waiting for another download of %s", d->file.name);
            while (flock(fd, LOCK_EX) != 0 && errno == EINTR)
                continue;
        }
        /* Some programs remove the lock file when they are done, and a lock on that excludes no one. */
        struct stat held, named;
        if (fstat(fd, &held) != 0 || (stat(d->lock, &named) == 0 && named.st_ino == held.st_ino))
            return fd;
        close(fd);
    }
}

static bool fetch(const struct remote *r, struct http_client *client, struct download *d, struct error *err)
{
    if (has_size(d->path, d->file.size_bytes) && file_has_hash(d->path, &d->file, &d->done_bytes))
        return true;
    if (d->named_by_hash && unlink(d->path) == 0)
        log_warning("the cached copy of %s is damaged; fetching it again", d->file.name);

    struct partial p = {.path = d->partial, .file = &d->file, .progress = &d->done_bytes};
    bool ok = partial_open(&p, err);
    const bool copied = ok && has_size(d->spare, d->file.size_bytes) && partial_copy(&p, d->spare, err) &&
                        partial_publish(&p, d->path, err);
    ok = ok && (copied || transfer_file(r, client, &p, d->path, err));
    partial_close(&p);
    return ok;
}

static bool download_one(const struct remote *r, struct http_client *client, struct download *d,
                         struct error *err)
{
    const int lock = take_lock(d, err);
    if (lock >= 0) {
        /* Whoever held the lock may have done the work. */
        d->done = download_is_current(d) || (fetch(r, client, d, err) && write_stamp(d, err));
        close(lock);
    }
    if (d->done)
        d->done_bytes = d->file.size_bytes;
    return d->done || error_prefix(err, "cannot download %s", d->file.name);
}

struct crew {
    const struct remote *remote;
    struct download *downloads;
    size_t n_downloads;
    atomic_size_t next, n_failed, n_finished_workers;
    struct error *err; /* written by the worker that fails first */
};

static void *work(void *context)
{
    /* A closed socket or a limit on file sizes should be an error, not the end of the process. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    struct crew *crew = context;
    struct http_client *client = remote_client_new(crew->remote);
    for (size_t i; crew->n_failed < MAX_FAILED_FILES && (i = crew->next++) < crew->n_downloads;) {
        struct download *d = &crew->downloads[i];
        struct error err;
        if (!d->done && !download_one(crew->remote, client, d, &err) && crew->n_failed++ == 0)
            *crew->err = err;
    }
    http_client_free(client);
    crew->n_finished_workers++;
    return NULL;
}

static uint64_t add_saturating(uint64_t a, uint64_t b)
{
    return a + MIN(b, UINT64_MAX - a);
}

/* Bytes that the disk must still take: a partial file grows, and one of the full size is likely right. */
static uint64_t bytes_to_come(const struct download *d)
{
    uint64_t held;
    path_file_size(d->partial, &held);
    return has_size(d->path, d->file.size_bytes) ? 0 : d->file.size_bytes - MIN(held, d->file.size_bytes);
}

static bool check_room(const char *partial, const char *model, uint64_t needed, struct error *err)
{
    if (!path_make_parents(partial, err))
        return false;
    char *folder = xstrndup(partial, (size_t)(strrchr(partial, '/') - partial));
    struct statvfs disk;
    uint64_t room;
    /* Some network file systems report no size at all. */
    const bool known =
        statvfs(folder, &disk) == 0 && disk.f_blocks > 0 && checked_mul(disk.f_bavail, disk.f_frsize, &room);
    const bool ok = !known || needed <= room ||
                    error_set(err, ERR_NO_ROOM,
                              "%s needs %s more disk space, but %s has %s free; make room, or choose another "
                              "disk with HF_HOME or `cairn pull --dir`",
                              model, format_bytes(needed).text, folder, format_bytes(room).text);
    free(folder);
    return ok;
}

static void show_progress(const struct crew *crew, size_t n_workers, struct progress *progress)
{
    while (crew->n_finished_workers < n_workers) {
        poll(NULL, 0, PROGRESS_TICK_MS);
        uint64_t done = 0;
        for (size_t i = 0; i < crew->n_downloads; i++)
            done += crew->downloads[i].done_bytes;
        progress_update(progress, done);
    }
    progress_end(progress);
}

bool download_all(const struct remote *r, struct download *downloads, size_t n, const char *what,
                  struct error *err)
{
    uint64_t total = 0, needed = 0;
    size_t n_open = 0;
    for (struct download *d = downloads; d < downloads + n; d++) {
        d->done = download_is_current(d);
        d->done_bytes = d->done ? d->file.size_bytes : 0;
        n_open += !d->done;
        total = add_saturating(total, d->file.size_bytes);
        needed = add_saturating(needed, bytes_to_come(d));
    }
    if (n_open == 0)
        return true;
    if (!check_room(downloads->partial, r->name, needed, err))
        return false;

    struct crew crew = {.remote = r, .downloads = downloads, .n_downloads = n, .err = err};
    struct progress progress = progress_start(what, PROGRESS_BYTES, needed ? total - needed : 0, total);
    pthread_t workers[MAX_WORKERS];
    size_t n_workers = 0;
    while (n_workers < MIN(n_open, MAX_WORKERS) &&
           pthread_create(&workers[n_workers], NULL, work, &crew) == 0)
        n_workers++;
    show_progress(&crew, n_workers, &progress);
    for (size_t i = 0; i < n_workers; i++)
        pthread_join(workers[i], NULL);
    return n_workers ? crew.n_failed == 0 : error_set(err, ERR_IO, "cannot start a thread to download with");
}

void download_free(struct download *d)
{
    free(d->path);
    free(d->spare);
    free(d->partial);
    free(d->lock);
    free(d->stamp);
}
