#include "comm/mpi/watch.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "comm/mpi/keeper.h"
#include "comm/mpi/line.h"
#include "comm/mpi/processes.h"
#include "comm/mpi/pulse.h"

/* What epoll reports, besides a rank's number. It keeps the order of events, so a cause precedes its effects.
 */
enum { BELL = -1, DOOR = -2, KEEPER = -3 };

enum { EVENTS_AT_ONCE = 64 };
static const double DISMISSING_PERIOD_S = 0.02;

struct member {
    struct line line;
    struct rank_status status; /* written under the lock */
    bool is_doomed, was_dismissed, has_left;
};

struct ranks {
    pthread_mutex_t lock; /* over this group */
    pthread_cond_t has_changed;
    bool is_running, is_gathered, must_end, has_handlers;
    struct rank_handlers handlers;
    struct error failure;
    double wanted_timeout_s;

    /* Set before the thread starts. */
    int n_ranks, epoll, bell;
    struct member *members;

    /* The thread's own. */
    struct door *door;
    struct keeper *keeper; /* NULL if the ranks were found */
    pid_t parent;          /* then this is mpirun */
    struct vitals *vitals;
    int n_present, n_left;
    struct waking_clock clock;
    double now_s, timeout_s, join_timeout_s, next_round_s, leave_by_s;
    bool is_dismissing, has_failed;
};

static struct ranks the_watch = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};

static bool add_source(struct ranks *r, int fd, int source)
{
    return epoll_ctl(r->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = source}}) == 0;
}

static bool is_present(const struct ranks *r, int rank)
{
    return r->vitals[rank].pulse.activity != RANK_ABSENT;
}

static int first_doing(const struct ranks *r, enum activity activity)
{
    for (int rank = 0; rank < r->n_ranks; rank++)
        if (r->vitals[rank].pulse.activity == (int32_t)activity)
            return rank;
    return -1;
}

static void cut_lines(struct ranks *r)
{
    for (int rank = 0; rank < r->n_ranks; rank++)
        if (is_present(r, rank) && !r->members[rank].was_dismissed)
            line_cut(&r->members[rank].line);
    keeper_release(r->keeper);
}

static void fail(struct ranks *r, struct error *failure)
{
    if (r->has_failed || r->is_dismissing)
        return;
    r->has_failed = true;
    if (r->keeper && !r->is_gathered)
        keeper_quote_mpirun(r->keeper, failure);
    cut_lines(r);
    pthread_mutex_lock(&r->lock);
    r->failure = *failure;
    const bool has_handlers = r->has_handlers, is_unattended = r->is_gathered && !r->keeper;
    pthread_cond_broadcast(&r->has_changed);
    pthread_mutex_unlock(&r->lock);
    if (has_handlers)
        r->handlers.on_failure(r->handlers.context, failure);
    else if (is_unattended) /* mpirun is likely to end this process before it gets to ranks_start */
        log_error("%s", failure->message);
}

static void blame(struct ranks *r, int rank, struct error *cause)
{
    error_prefix(cause, "rank %d on %s", rank, r->members[rank].status.host);
    fail(r, cause);
}

static void admit(struct ranks *r)
{
    int fd;
    struct hello hello;
    struct error err;
    if (!door_answer(r->door, &fd, &hello, &err))
        fail(r, &err);
    if (fd < 0)
        return;
    if (hello.rank < 0 || hello.rank >= r->n_ranks || is_present(r, hello.rank)) {
        error_set(&err, ERR_IO, "mpirun started a process as rank %d, which was not expected", hello.rank);
        fail(r, &err);
        return;
    }
    struct member *m = &r->members[hello.rank];
    line_open(&m->line, fd);
    snprintf(m->status.host, sizeof m->status.host, "%s", hello.host);
    m->status.pid = hello.pid;
    r->vitals[hello.rank] = (struct vitals){.pulse.activity = RANK_STARTING, .heard_s = r->now_s};
    add_source(r, fd, hello.rank);
    line_offer(&m->line, MESSAGE_TIMEOUT, &r->timeout_s, sizeof r->timeout_s);
    if (strcmp(hello.version, line_version) != 0) {
        error_set(&err, ERR_UNSUPPORTED, "it is cairn %s, but this is %s; start cairn again", hello.version,
                  line_version);
        blame(r, hello.rank, &err);
    }
    if (r->keeper && r->n_present == 0)
        keeper_confine_mpirun(r->keeper);
    if (++r->n_present == r->n_ranks) {
        epoll_ctl(r->epoll, EPOLL_CTL_DEL, door_fd(r->door), NULL);
        door_close(r->door);
        r->door = NULL;
    }
}

static bool take_pulse(struct ranks *r, int rank, const struct line *line)
{
    struct pulse p;
    if (!line_body_as(line, &p, sizeof p) || p.activity <= RANK_ABSENT || p.activity > RANK_WAITING ||
        (p.activity == RANK_WAITING && (p.awaited < 0 || p.awaited >= r->n_ranks)))
        return false;
    struct vitals *v = &r->vitals[rank];
    if (p.progress != v->pulse.progress)
        v->advanced_s = r->now_s;
    v->pulse = p;
    pthread_mutex_lock(&r->lock);
    r->members[rank].status.memory_bytes = p.memory_bytes;
    r->members[rank].status.counter = p.counter;
    if (!r->is_gathered && !r->door && first_doing(r, RANK_STARTING) < 0) {
        r->is_gathered = true;
        pthread_cond_broadcast(&r->has_changed);
    }
    pthread_mutex_unlock(&r->lock);
    return true;
}

static void take_reply(struct ranks *r, int rank, const struct line *line)
{
    pthread_mutex_lock(&r->lock);
    const bool is_wanted = r->has_handlers;
    pthread_mutex_unlock(&r->lock);
    if (is_wanted && !r->has_failed)
        r->handlers.on_reply(r->handlers.context, rank, line->body, line->head.size_bytes);
}

/* mpirun ends all ranks when it is told to, or when one has died: perhaps one that we never heard from. */
static void fail_with_mpirun(struct ranks *r, struct error *cause)
{
    if (r->n_present > 0 && r->n_present < r->n_ranks) {
        struct error both;
        error_set(&both, ERR_IO, "it did not start, and %s", cause->message);
        blame(r, first_doing(r, RANK_ABSENT), &both);
    }
    fail(r, cause);
}

static void let_go(struct ranks *r, struct member *m)
{
    epoll_ctl(r->epoll, EPOLL_CTL_DEL, m->line.fd, NULL);
    r->n_left += !m->has_left;
    m->has_left = true;
}

static void on_message(void *context, struct line *line)
{
    struct ranks *r = context;
    struct member *m = (struct member *)line;
    const int rank = (int)(m - r->members);
    const uint64_t kind = line->head.kind;
    struct error err;
    if (kind == MESSAGE_REPLY) {
        take_reply(r, rank, line);
    } else if (kind == MESSAGE_FAREWELL && r->is_dismissing) {
        let_go(r, m);
    } else if (kind == MESSAGE_DOOMED) {
        m->is_doomed = true;
        error_set(&err, ERR_IO, "mpirun is ending the ranks");
        if (r->keeper) /* otherwise this process has had the signal too, and may drain while it can */
            fail_with_mpirun(r, &err);
    } else if (kind == MESSAGE_FAILURE && line_body_as(line, &err, sizeof err)) {
        err.message[sizeof err.message - 1] = '\0';
        err.code = err.code ? err.code : ERR_IO;
        blame(r, rank, &err);
    } else if (kind != MESSAGE_PULSE || !take_pulse(r, rank, line)) {
        error_set(&err, ERR_IO, "it sent a message that makes no sense");
        blame(r, rank, &err);
    }
}

static void listen_to(struct ranks *r, int rank)
{
    struct member *m = &r->members[rank];
    const enum line_state state = line_receive(&m->line, on_message, r);
    r->vitals[rank].heard_s = r->now_s;
    if (m->line.head.kind == MESSAGE_REPLY) /* no pulse can pass a long one */
        r->vitals[rank].advanced_s = r->now_s;
    if (state == LINE_OPEN)
        return;
    let_go(r, m);
    struct error err;
    if (state == LINE_TOO_LARGE)
        error_set(&err, ERR_NO_ROOM, "there is no memory for its reply of %" PRIu64 " bytes",
                  m->line.head.size_bytes);
    else if (m->is_doomed)
        error_set(&err, ERR_IO, "mpirun killed it, in ending the whole job");
    else if (!r->keeper && getppid() != r->parent) /* a stopped orphan is killed before any rank can tell */
        error_set(&err, ERR_IO, ORPHANED_MESSAGE);
    else if (r->vitals[rank].pulse.activity == RANK_STARTING)
        error_set(&err, ERR_IO, "its process (pid %d) has died in MPI_Init", m->status.pid);
    else
        error_set(&err, ERR_IO, "its process (pid %d) has died; if memory ran out, dmesg there says so",
                  m->status.pid);
    blame(r, rank, &err);
}

static void judge(struct ranks *r)
{
    const struct verdict v = judge_ranks(r->vitals, r->n_ranks, r->now_s, r->timeout_s);
    struct error err;
    if (v.finding == FOUND_SILENT)
        error_set(&err, ERR_IO, "it has been silent for %g s; its process (pid %d) is stopped, or cut off",
                  r->timeout_s, r->members[v.rank].status.pid);
    else if (v.finding == FOUND_STUCK)
        error_set(&err, ERR_IO, "it has made no progress for %g s; its process (pid %d) is stuck",
                  r->timeout_s, r->members[v.rank].status.pid);
    else if (v.finding == FOUND_AWAITED)
        error_set(&err, ERR_IO, "rank %d has waited %g s for an exchange with it", v.waiter, r->timeout_s);
    if (v.finding != FOUND_NOTHING) {
        blame(r, v.rank, &err);
    } else if (!r->is_gathered && r->now_s >= r->join_timeout_s) {
        error_set(&err, ERR_IO, "it did not %s within %g s; CAIRN_JOIN_TIMEOUT can allow more",
                  r->door ? "start" : "get through MPI_Init", r->join_timeout_s);
        blame(r, first_doing(r, r->door ? RANK_ABSENT : RANK_STARTING), &err);
    }
}

/* This thread never waits to send, since it must go on reading. So it tries again in the next round. */
static void make_round(struct ranks *r)
{
    for (int rank = 0; rank < r->n_ranks; rank++) {
        struct member *m = &r->members[rank];
        if (!is_present(r, rank) || m->was_dismissed)
            continue;
        if (r->is_dismissing)
            m->was_dismissed = line_offer(&m->line, MESSAGE_DISMISSAL, NULL, 0);
        else if (!r->keeper) /* a keeper's ranks need no heartbeat */
            line_offer(&m->line, MESSAGE_TIMEOUT, &r->timeout_s, sizeof r->timeout_s);
    }
    judge(r);
    r->next_round_s = r->now_s + (r->is_dismissing ? DISMISSING_PERIOD_S : pulse_period_s(r->timeout_s));
}

static void on_bell(struct ranks *r)
{
    eventfd_read(r->bell, &(eventfd_t){0});
    pthread_mutex_lock(&r->lock);
    if (r->must_end && !r->is_dismissing) {
        r->is_dismissing = true;
        r->leave_by_s = r->is_gathered ? r->now_s + LINGER_S + 1 : 0;
    }
    r->timeout_s = r->wanted_timeout_s;
    pthread_mutex_unlock(&r->lock);
    for (int rank = 0; rank < r->n_ranks; rank++) /* they have kept the pace of the old timeout */
        r->vitals[rank].heard_s = r->now_s;
    r->next_round_s = 0;
}

static void on_event(struct ranks *r, int source)
{
    if (source == BELL) {
        on_bell(r);
    } else if (source == DOOR) {
        admit(r);
    } else if (source == KEEPER) {
        struct error err;
        keeper_tell_end(r->keeper, &err);
        fail_with_mpirun(r, &err);
        r->leave_by_s = 0;
    } else {
        listen_to(r, source);
    }
}

static bool is_over(const struct ranks *r)
{
    return r->has_failed || (r->is_dismissing && (r->n_left == r->n_ranks || r->now_s >= r->leave_by_s));
}

static void *watch(void *context)
{
    struct ranks *r = context;
    while (!is_over(r)) {
        struct epoll_event events[EVENTS_AT_ONCE];
        const int wait_ms = (int)ceil(1000 * fmax(0, r->next_round_s - r->now_s));
        const int n = epoll_wait(r->epoll, events, EVENTS_AT_ONCE, wait_ms);
        r->now_s = waking_seconds(&r->clock, pulse_period_s(r->timeout_s));
        for (int i = 0; i < n && !r->has_failed; i++)
            on_event(r, events[i].data.fd);
        if (r->now_s >= r->next_round_s && !r->has_failed)
            make_round(r);
    }
    cut_lines(r);
    keeper_free(r->keeper);
    door_close(r->door);
    for (int rank = 0; rank < r->n_ranks; rank++)
        free(r->members[rank].line.body);
    pthread_mutex_lock(&r->lock);
    r->is_running = false;
    pthread_cond_broadcast(&r->has_changed);
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

/* With the lock held. */
static bool is_sound(const struct ranks *r, struct error *err)
{
    if (r->failure.code) {
        *err = r->failure;
        return false;
    }
    return !r->must_end || error_set(err, ERR_IO, "the ranks have been dismissed");
}

static bool set_up(struct ranks *r, bool starts_ranks, struct error *err)
{
    r->members = xcalloc((size_t)r->n_ranks, sizeof *r->members);
    r->vitals = xcalloc((size_t)r->n_ranks, sizeof *r->vitals);
    for (int rank = 0; rank < r->n_ranks; rank++) {
        if (starts_ranks)
            host_name(r->members[rank].status.host);
        else
            strcpy(r->members[rank].status.host,
                   "another host"); /* NOLINT(clang-analyzer-security*): it fits */
    }
    if (starts_ranks && !(r->keeper = keeper_start(r->n_ranks, door_invitation(r->door), err)))
        return false;
    if ((r->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 || (r->bell = eventfd(0, EFD_CLOEXEC)) < 0 ||
        !add_source(r, r->bell, BELL) || !add_source(r, door_fd(r->door), DOOR) ||
        (r->keeper && !add_source(r, keeper_fd(r->keeper), KEEPER)))
        return error_set(err, ERR_IO, "cannot watch the ranks: %s", strerror(errno));
    pthread_t thread;
    return start_thread(&thread, watch, r, err) && pthread_detach(thread) == 0;
}

bool watch_begin(struct door *door, int n_ranks, double timeout_s, bool starts_ranks, struct error *err)
{
    struct ranks *r = &the_watch;
    pthread_mutex_lock(&r->lock);
    r->door = door;
    r->parent = getppid();
    r->n_ranks = n_ranks;
    r->timeout_s = r->wanted_timeout_s = timeout_s;
    const bool ok = r->is_running =
        is_sound(r, err) && join_timeout_read(&r->join_timeout_s, err) && set_up(r, starts_ranks, err);
    if (!ok) {
        keeper_free(r->keeper);
        door_close(door);
    }
    pthread_mutex_unlock(&r->lock);
    return ok;
}

bool watch_await_ranks(struct error *err)
{
    struct ranks *r = &the_watch;
    pthread_mutex_lock(&r->lock);
    bool ok;
    while ((ok = is_sound(r, err)) && !r->is_gathered)
        pthread_cond_wait(&r->has_changed, &r->lock);
    pthread_mutex_unlock(&r->lock);
    return ok;
}

void watch_abandon(const struct error *why)
{
    struct ranks *r = &the_watch;
    pthread_mutex_lock(&r->lock);
    if (!r->failure.code)
        r->failure = *why;
    pthread_cond_broadcast(&r->has_changed);
    pthread_mutex_unlock(&r->lock);
}

struct ranks *watch_hand_over(double timeout_s, struct rank_handlers handlers, struct error *err)
{
    struct ranks *r = &the_watch;
    pthread_mutex_lock(&r->lock);
    const bool ok = r->has_handlers = is_sound(r, err);
    r->handlers = handlers;
    r->wanted_timeout_s = timeout_s;
    eventfd_write(r->bell, 1);
    pthread_mutex_unlock(&r->lock);
    return ok ? r : NULL;
}

void watch_end(void)
{
    struct ranks *r = &the_watch;
    pthread_mutex_lock(&r->lock);
    r->must_end = true;
    r->has_handlers = false;
    pthread_cond_broadcast(&r->has_changed);
    if (r->is_running)
        eventfd_write(r->bell, 1);
    while (r->is_running)
        pthread_cond_wait(&r->has_changed, &r->lock);
    pthread_mutex_unlock(&r->lock);
}

void ranks_send(struct ranks *r, int rank, const struct iovec *parts, int n_parts)
{
    line_send(&r->members[rank].line, MESSAGE_ORDER, parts, n_parts);
}

struct rank_status ranks_status(struct ranks *r, int rank)
{
    pthread_mutex_lock(&r->lock);
    const struct rank_status status = r->members[rank].status;
    pthread_mutex_unlock(&r->lock);
    return status;
}

void ranks_stop(struct ranks *r)
{
    if (r)
        watch_end();
}
