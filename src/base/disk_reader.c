#include "base/disk_reader.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>
#ifdef CAIRN_URING
#include <liburing.h>
#endif

#include "base/alloc.h"
#include "base/environment.h"

enum { N_THREADS = 8 };

struct disk_reader {
    bool has_ring;
#ifdef CAIRN_URING
    struct io_uring ring;
#endif
    pthread_t threads[N_THREADS];
    int n_threads;

    /* The lock guards these, and each read's `is_done`. */
    pthread_mutex_t lock;
    pthread_cond_t queued, finished;
    STAILQ_HEAD(, disk_read) queue;
    bool is_closing;
};

int disk_read_now(struct disk_read *read)
{
    for (read->done_bytes = 0; read->done_bytes < read->size_bytes;) {
        const size_t at = read->done_bytes;
        const ssize_t n = pread(read->fd, read->to + at, read->size_bytes - at, (off_t)(read->offset + at));
        if (n < 0 && errno != EINTR)
            return errno;
        read->done_bytes += (size_t)MAX(n, 0);
        if (n == 0 || read->done_bytes % DISK_BLOCK_BYTES) /* the end, from where no direct read may start */
            break;
    }
    return 0;
}

static void *serve_queue(void *argument)
{
    struct disk_reader *r = argument;
    pthread_mutex_lock(&r->lock);
    while (!r->is_closing) {
        struct disk_read *read = STAILQ_FIRST(&r->queue);
        if (!read) {
            pthread_cond_wait(&r->queued, &r->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&r->queue, link);
        pthread_mutex_unlock(&r->lock);
        disk_read_now(read);
        pthread_mutex_lock(&r->lock);
        read->is_done = true;
        pthread_cond_signal(&r->finished);
    }
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

#ifdef CAIRN_URING
/* Kernels before 5.6 have rings, but neither plain reads nor this probe. */
static bool open_ring(struct disk_reader *r)
{
    if (io_uring_queue_init(MAX_DISK_READS, &r->ring, 0) != 0)
        return false;
    struct io_uring_probe *probe = io_uring_get_probe_ring(&r->ring);
    const bool reads = probe && io_uring_opcode_supported(probe, IORING_OP_READ);
    io_uring_free_probe(probe);
    if (!reads)
        io_uring_queue_exit(&r->ring);
    return reads;
}

static void close_ring(struct disk_reader *r)
{
    io_uring_queue_exit(&r->ring);
}

/* What the kernel cannot take now stays in the ring, and goes with the next call. */
static void start_in_ring(struct disk_reader *r, struct disk_read *read)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&r->ring);
    assert(entry);
    io_uring_prep_read(entry, read->fd, read->to, (unsigned)read->size_bytes, read->offset);
    io_uring_sqe_set_data(entry, read);
    io_uring_submit(&r->ring);
}

static bool poll_ring(struct disk_reader *r, const struct disk_read *read, bool waits)
{
    for (;; io_uring_submit_and_wait(&r->ring, 1)) {
        for (struct io_uring_cqe *end; io_uring_peek_cqe(&r->ring, &end) == 0;) {
            struct disk_read *ended = io_uring_cqe_get_data(end);
            ended->done_bytes = (size_t)MAX(end->res, 0);
            ended->is_done = true;
            io_uring_cqe_seen(&r->ring, end);
        }
        if (read->is_done || !waits)
            return read->is_done;
    }
}
#else
#define open_ring(r) false
#define close_ring(r) (void)0
#define start_in_ring(r, read) (void)0
#define poll_ring(r, read, waits) false
#endif

struct disk_reader *disk_reader_new(struct error *err)
{
    const char *choice = environment_or("CAIRN_READER", "auto");
    const bool wants_threads = strcmp(choice, "threads") == 0;
    if (!wants_threads && strcmp(choice, "auto") != 0) {
        error_set(err, ERR_USAGE, "CAIRN_READER is \"%.80s\", but must be auto or threads", choice);
        return NULL;
    }
    struct disk_reader *r = xcalloc(1, sizeof *r);
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->queued, NULL);
    pthread_cond_init(&r->finished, NULL);
    STAILQ_INIT(&r->queue);
    r->has_ring = !wants_threads && open_ring(r);
    for (; !r->has_ring && r->n_threads < N_THREADS; r->n_threads++) {
        const int failure = pthread_create(&r->threads[r->n_threads], NULL, serve_queue, r);
        if (failure) {
            error_set(err, ERR_IO, "cannot start a thread to read the disk: %s", strerror(failure));
            disk_reader_free(r);
            return NULL;
        }
    }
    return r;
}

void disk_reader_free(struct disk_reader *r)
{
    if (!r)
        return;
    if (r->has_ring)
        close_ring(r);
    pthread_mutex_lock(&r->lock);
    r->is_closing = true;
    pthread_cond_broadcast(&r->queued);
    pthread_mutex_unlock(&r->lock);
    for (int i = 0; i < r->n_threads; i++)
        pthread_join(r->threads[i], NULL);
    pthread_cond_destroy(&r->finished);
    pthread_cond_destroy(&r->queued);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

bool disk_reader_has_ring(const struct disk_reader *r)
{
    return r->has_ring;
}

void disk_reader_start(struct disk_reader *r, struct disk_read *read)
{
    read->is_done = false;
    if (r->has_ring) {
        start_in_ring(r, read);
        return;
    }
    pthread_mutex_lock(&r->lock);
    STAILQ_INSERT_TAIL(&r->queue, read, link);
    pthread_cond_signal(&r->queued);
    pthread_mutex_unlock(&r->lock);
}

static bool poll_threads(struct disk_reader *r, const struct disk_read *read, bool waits)
{
    pthread_mutex_lock(&r->lock);
    while (waits && !read->is_done)
        pthread_cond_wait(&r->finished, &r->lock);
    const bool is_done = read->is_done;
    pthread_mutex_unlock(&r->lock);
    return is_done;
}

bool disk_reader_is_done(struct disk_reader *r, const struct disk_read *read)
{
    return r->has_ring ? poll_ring(r, read, false) : poll_threads(r, read, false);
}

void disk_reader_wait(struct disk_reader *r, const struct disk_read *read)
{
    (void)(r->has_ring ? poll_ring(r, read, true) : poll_threads(r, read, true));
}
