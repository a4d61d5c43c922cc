/* A transfer is cut into chunks, so that its size may pass an int and its progress shows. Chunks are posted
 * in order under one tag, and MPI matches them in that order. */
#include "comm/mpi/exchange.h"

#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"

enum {
    CHUNK_BYTES = 256 << 10,
    CHUNKS_IN_FLIGHT = 4,
    NAP_US = 200
}; /* the system adds some 50 us to a nap */
static const double SPIN_S = 0.005;

/* MPI's errors mostly follow another rank's death, and the driver should hear of that first. */
enum { FAILURE_DELAY_US = 300000 };

struct flow {
    struct transfer rest; /* not yet posted */
    bool is_send;
};

struct chunk {
    struct flow *flow;
    int size_bytes;
};

struct mpi_fabric {
    struct fabric face;
    void (*on_failure)(void *context, const struct error *err);
    void *context;
    pthread_mutex_t in_use;
    atomic_bool is_closed;
    _Atomic uint64_t progress;
    atomic_int awaited;

    struct flow *flows;
    int n_flows, n_slots, n_pending;
    /* One of each for a slot. */
    struct chunk *chunks;
    MPI_Request *requests;
    MPI_Status *statuses;
    int *ended;
};

static _Noreturn void park(struct mpi_fabric *f)
{
    pthread_mutex_unlock(&f->in_use);
    for (;;)
        pause();
}

static _Noreturn void fail(struct mpi_fabric *f, int peer, const char *cause)
{
    struct error err;
    error_set(&err, ERR_IO, "an exchange with rank %d failed: %s", peer, cause);
    usleep(FAILURE_DELAY_US);
    f->on_failure(f->context, &err);
    park(f);
}

static void check(struct mpi_fabric *f, int peer, int code)
{
    if (code == MPI_SUCCESS)
        return;
    char cause[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(code, cause, &(int){0});
    fail(f, peer, cause);
}

static void post_chunk(struct mpi_fabric *f, int slot, struct flow *flow)
{
    struct transfer *t = &flow->rest;
    const int size = (int)MIN(t->size_bytes, CHUNK_BYTES);
    MPI_Request *request = &f->requests[slot];
    check(f, t->rank,
          flow->is_send ? MPI_Isend(t->bytes, size, MPI_BYTE, t->rank, 0, MPI_COMM_WORLD, request)
                        : MPI_Irecv(t->bytes, size, MPI_BYTE, t->rank, 0, MPI_COMM_WORLD, request));
    f->chunks[slot] = (struct chunk){flow, size};
    f->n_pending++;
    t->bytes = (char *)t->bytes + size;
    t->size_bytes -= (size_t)size;
}

static void start_flows(struct mpi_fabric *f, const struct transfer *transfers, int n, bool is_send)
{
    for (int i = 0; i < n; i++) {
        struct flow *flow = &f->flows[f->n_flows++];
        *flow = (struct flow){transfers[i], is_send};
        for (int k = 0; k < CHUNKS_IN_FLIGHT && flow->rest.size_bytes; k++)
            post_chunk(f, f->n_slots++, flow);
    }
}

/* Returns whether any chunk has ended. */
static bool advance(struct mpi_fabric *f)
{
    int n_ended = 0;
    const int code = MPI_Testsome(f->n_slots, f->requests, &n_ended, f->ended, f->statuses);
    if (code != MPI_ERR_IN_STATUS)
        check(f, f->awaited, code);
    for (int i = 0; i < n_ended; i++) {
        const struct chunk chunk = f->chunks[f->ended[i]];
        if (code == MPI_ERR_IN_STATUS)
            check(f, chunk.flow->rest.rank, f->statuses[i].MPI_ERROR);
        int size = chunk.size_bytes;
        if (!chunk.flow->is_send)
            MPI_Get_count(&f->statuses[i], MPI_BYTE, &size);
        if (size != chunk.size_bytes)
            fail(f, chunk.flow->rest.rank, "it sent fewer bytes than were expected");
        f->n_pending--;
        if (chunk.flow->rest.size_bytes)
            post_chunk(f, f->ended[i], chunk.flow);
    }
    return n_ended > 0;
}

static void show_progress(struct mpi_fabric *f)
{
    int slot = 0;
    while (slot < f->n_slots && f->requests[slot] == MPI_REQUEST_NULL)
        slot++;
    f->awaited = slot < f->n_slots ? f->chunks[slot].flow->rest.rank : -1;
    f->progress++;
}

static void exchange(struct fabric *face, const struct transfer *sends, int n_sends,
                     const struct transfer *receives, int n_receives)
{
    struct mpi_fabric *f = (struct mpi_fabric *)face;
    pthread_mutex_lock(&f->in_use);
    if (f->is_closed)
        park(f);
    f->n_flows = f->n_slots = 0;
    start_flows(f, receives, n_receives, false);
    start_flows(f, sends, n_sends, true);
    show_progress(f);
    for (double moved_s = clock_seconds(); f->n_pending;) {
        if (f->is_closed)
            park(f);
        if (advance(f)) {
            show_progress(f);
            moved_s = clock_seconds();
        } else if (clock_seconds() - moved_s < SPIN_S) {
            sched_yield();
        } else {
            usleep(NAP_US);
        }
    }
    pthread_mutex_unlock(&f->in_use);
}

struct mpi_fabric *mpi_fabric_new(int n_ranks, void (*on_failure)(void *context, const struct error *err),
                                  void *context)
{
    const size_t n_flows = 2 * (size_t)n_ranks, n_slots = n_flows * CHUNKS_IN_FLIGHT;
    struct mpi_fabric *f = xmalloc(sizeof *f);
    *f = (struct mpi_fabric){.face.exchange = exchange,
                             .on_failure = on_failure,
                             .context = context,
                             .awaited = -1,
                             .flows = xcalloc(n_flows, sizeof *f->flows),
                             .chunks = xcalloc(n_slots, sizeof *f->chunks),
                             .requests = xcalloc(n_slots, sizeof(MPI_Request)),
                             .statuses = xcalloc(n_slots, sizeof *f->statuses),
                             .ended = xcalloc(n_slots, sizeof *f->ended)};
    pthread_mutex_init(&f->in_use, NULL);
    return f;
}

struct fabric *mpi_fabric_face(struct mpi_fabric *f)
{
    return &f->face;
}

void mpi_fabric_close(struct mpi_fabric *f)
{
    f->is_closed = true;
    pthread_mutex_lock(&f->in_use);
    pthread_mutex_unlock(&f->in_use);
}

uint64_t mpi_fabric_progress(const struct mpi_fabric *f)
{
    return f->progress;
}

int mpi_fabric_awaited(const struct mpi_fabric *f)
{
    return f->awaited;
}
