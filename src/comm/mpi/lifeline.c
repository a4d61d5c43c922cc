#include "comm/mpi/lifeline.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <sys/queue.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/machine.h"
#include "comm/mpi/exchange.h"
#include "comm/mpi/line.h"
#include "comm/mpi/processes.h"
#include "comm/mpi/pulse.h"

struct order {
    STAILQ_ENTRY(order) link;
    void *bytes;
    size_t size_bytes;
};

struct lifeline {
    struct post post;
    struct lifeline_options options;
    struct line line;
    struct mpi_fabric *fabric;
    pthread_t worker;
    double timeout_s, next_pulse_s; /* of the serving thread */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t has_news;
    STAILQ_HEAD(, order) orders;
    bool is_dismissed;
    enum activity activity;
    const _Atomic uint64_t *counter;
    uint64_t count;       /* the counter's last value */
    uint64_t n_advances;  /* orders taken, and pulses that found the counter or the CPU time raised */
    clockid_t work_clock; /* valid while the rank is busy */
    struct timespec work_time;
};

static struct lifeline the_lifeline;

void *post_take(struct post *p, size_t *size_bytes)
{
    struct lifeline *l = (struct lifeline *)p;
    pthread_mutex_lock(&l->lock);
    l->activity = RANK_IDLE;
    while (STAILQ_EMPTY(&l->orders) && !l->is_dismissed)
        pthread_cond_wait(&l->has_news, &l->lock);
    struct order *order = STAILQ_FIRST(&l->orders);
    if (order) {
        STAILQ_REMOVE_HEAD(&l->orders, link);
        l->activity = RANK_BUSY;
        l->n_advances++;
    }
    pthread_mutex_unlock(&l->lock);
    void *bytes = order ? order->bytes : NULL;
    *size_bytes = order ? order->size_bytes : 0;
    free(order);
    return bytes;
}

void post_reply(struct post *p, const struct iovec *parts, int n_parts)
{
    line_send(&((struct lifeline *)p)->line, MESSAGE_REPLY, parts, n_parts);
}

void post_count_progress(struct post *p, const _Atomic uint64_t *counter)
{
    struct lifeline *l = (struct lifeline *)p;
    pthread_mutex_lock(&l->lock);
    if (l->counter)
        l->count = *l->counter;
    l->counter = counter;
    pthread_mutex_unlock(&l->lock);
}

static bool has_advanced(struct lifeline *l, bool is_waiting)
{
    if (l->counter) {
        const uint64_t before = l->count;
        return (l->count = *l->counter) != before;
    }
    const struct timespec before = l->work_time;
    return l->activity == RANK_BUSY && clock_gettime(l->work_clock, &l->work_time) == 0 && !is_waiting &&
           (l->work_time.tv_nsec != before.tv_nsec || l->work_time.tv_sec != before.tv_sec);
}

/* If the line is taken or full, the bytes on it are sign enough. */
static void send_pulse(struct lifeline *l)
{
    struct pulse p = {.memory_bytes = process_memory()};
    pthread_mutex_lock(&l->lock);
    p.awaited = mpi_fabric_awaited(l->fabric);
    l->n_advances += has_advanced(l, p.awaited >= 0);
    p.activity = p.awaited >= 0 ? RANK_WAITING : (int32_t)l->activity;
    const uint64_t device_waits = l->post.fabric->device_waits;
    l->n_advances += device_waits % 2;
    p.progress = l->n_advances + device_waits + mpi_fabric_progress(l->fabric);
    p.counter = l->count;
    line_offer(&l->line, MESSAGE_PULSE, &p, sizeof p);
    pthread_mutex_unlock(&l->lock);
}

static void report_failure(void *context, const struct error *err)
{
    struct lifeline *l = context;
    line_send(&l->line, MESSAGE_FAILURE, &(struct iovec){(void *)err, sizeof *err}, 1);
}

static bool start_and_work(struct lifeline *l, struct error *err)
{
    log_quieten_thread(); /* the driver speaks for all, and may be this very process */
    struct host_share share;
    if (!l->options.get_share(&share, err))
        return false;
    host_share_bind(&share);
    l->post.n_threads = share.n_threads;
    pthread_mutex_lock(&l->lock);
    pthread_getcpuclockid(pthread_self(), &l->work_clock);
    l->activity = RANK_IDLE;
    pthread_mutex_unlock(&l->lock);
    send_pulse(l);
    return l->options.work(&l->post, err);
}

/* The process outlives a failure until the driver ends it, or mpirun would have its own say first. */
static void *work(void *context)
{
    struct lifeline *l = context;
    struct error err = {ERR_IO, "it ended its work before it was dismissed"};
    const bool ok = start_and_work(l, &err);
    pthread_mutex_lock(&l->lock);
    l->activity = RANK_IDLE;
    l->counter = NULL;
    const bool is_dismissed = l->is_dismissed;
    pthread_mutex_unlock(&l->lock);
    if (!ok || !is_dismissed)
        report_failure(l, &err);
    return NULL;
}

static void on_message(void *context, struct line *line)
{
    struct lifeline *l = context;
    if (line->head.kind == MESSAGE_TIMEOUT) {
        const double before_s = l->timeout_s;
        if (line_body_as(line, &l->timeout_s, sizeof l->timeout_s) && l->timeout_s < before_s)
            l->next_pulse_s = 0;
        return;
    }
    pthread_mutex_lock(&l->lock);
    if (line->head.kind == MESSAGE_ORDER) {
        struct order *order = xmalloc(sizeof *order);
        *order = (struct order){.bytes = line->body, .size_bytes = line->head.size_bytes};
        line->body = NULL;
        STAILQ_INSERT_TAIL(&l->orders, order, link);
    }
    l->is_dismissed |= line->head.kind == MESSAGE_DISMISSAL;
    pthread_mutex_unlock(&l->lock);
    pthread_cond_signal(&l->has_news);
}

static int watch_sigterm(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

static void on_sigterm(struct lifeline *l, int fd)
{
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof info) == sizeof info && (pid_t)info.ssi_pid == getppid())
        line_offer(&l->line, MESSAGE_DOOMED, NULL, 0);
}

static enum lifeline_end serve(struct lifeline *l, struct error *err)
{
    enum { LINE, TERM, PARENT };
    struct pollfd watched[] = {
        [LINE] = {l->line.fd, POLLIN, 0},
        [TERM] = {l->options.heeds_sigterm ? watch_sigterm() : -1, POLLIN, 0},
        [PARENT] = {l->options.heeds_parent ? (int)syscall(SYS_pidfd_open, getppid(), 0) : -1, POLLIN, 0},
    };
    struct waking_clock clock = {0};
    for (double heard_s = 0; !l->is_dismissed;) {
        const double period_s = pulse_period_s(l->timeout_s), now_s = waking_seconds(&clock, period_s);
        if (watched[LINE].revents)
            heard_s = now_s;
        if (l->options.heeds_silence && now_s - heard_s >= l->timeout_s) {
            error_set(err, ERR_IO, "rank 0 has been silent for %g s; it is stopped, or cut off",
                      l->timeout_s);
            return LIFELINE_FAILED;
        }
        if (now_s >= l->next_pulse_s) {
            send_pulse(l);
            l->next_pulse_s = now_s + period_s;
        }
        if (poll(watched, COUNT_OF(watched), (int)ceil(1000 * (l->next_pulse_s - now_s))) <= 0)
            continue;
        if (watched[TERM].revents)
            on_sigterm(l, watched[TERM].fd);
        if (watched[PARENT].revents) {
            const struct error orphaned = {ERR_IO, ORPHANED_MESSAGE};
            line_offer(&l->line, MESSAGE_FAILURE, &orphaned, sizeof orphaned);
            watched[PARENT].fd = -1;
        }
        const enum line_state state =
            watched[LINE].revents ? line_receive(&l->line, on_message, l) : LINE_OPEN;
        if (state == LINE_CLOSED)
            return LIFELINE_CUT;
        if (state == LINE_TOO_LARGE) {
            error_set(err, ERR_NO_ROOM, "there is no memory for an order of %" PRIu64 " bytes",
                      l->line.head.size_bytes);
            return LIFELINE_FAILED;
        }
    }
    return LIFELINE_DISMISSED;
}

enum lifeline_end lifeline_run(const struct lifeline_options *options, struct error *err)
{
    struct lifeline *l = &the_lifeline;
    *l = (struct lifeline){.options = *options,
                           .fabric = mpi_fabric_new(options->n_ranks, report_failure, l),
                           .timeout_s = DEFAULT_TIMEOUT_S,
                           .activity = RANK_STARTING};
    l->post = (struct post){.rank = options->rank, .fabric = mpi_fabric_face(l->fabric)};
    line_open(&l->line, options->fd);
    pthread_mutex_init(&l->lock, NULL);
    pthread_cond_init(&l->has_news, NULL);
    STAILQ_INIT(&l->orders);
    if (!start_thread(&l->worker, work, l, err))
        return LIFELINE_FAILED;

    enum lifeline_end end = serve(l, err);
    if (end == LIFELINE_DISMISSED && !join_thread_within(l->worker, LINGER_S))
        end = LIFELINE_LINGERING;
    if (end == LIFELINE_FAILED) /* MPI may be stuck as well, and the process is about to end */
        return end;
    mpi_fabric_close(l->fabric);
    line_offer(&l->line, MESSAGE_FAREWELL, NULL, 0);
    return end;
}
