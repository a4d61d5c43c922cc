/* Usage: drive_ranks N_RANKS TIMEOUT_S
 *
 * Drives comm/ alone, by lines on standard input. Each answer is a line on standard output.
 *
 *     survey, start, status N, stop   the driver's calls
 *     RANK|all VERB [NUMBER]          an order; the table of verbs is below
 *     RANK|all echo BYTES             an order with so many bytes, which come back
 *     await N                         waits for N more replies, or a failure
 *     rounds N                        times N empty orders to all ranks, one after another */
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "comm/ranks.h"

enum { MAX_RANKS = 64, ECHO_PARTS = 150 };

struct order {
    char verb[16];
    int64_t number, n_ranks;
};

struct reply {
    char text[120];
    uint64_t n_echoed;
};

static unsigned char *pattern(size_t size_bytes, uint64_t seed)
{
    unsigned char *bytes = xmalloc(size_bytes + sizeof(uint64_t));
    struct random random = {seed};
    for (size_t i = 0; i < size_bytes; i += sizeof(uint64_t))
        memcpy(bytes + i, &(uint64_t){random_bits(&random)}, sizeof(uint64_t));
    return bytes;
}

static bool is_pattern(const unsigned char *bytes, size_t size_bytes, uint64_t seed)
{
    struct random random = {seed};
    for (size_t i = 0; i < size_bytes; i += sizeof(uint64_t))
        if (memcmp(bytes + i, &(uint64_t){random_bits(&random)}, MIN(sizeof(uint64_t), size_bytes - i)) != 0)
            return false;
    return true;
}

/* A rank's side. */

struct job {
    struct post *post;
    struct order order;
    struct reply reply;
};

static void show_place(struct job *j)
{
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    snprintf(j->reply.text, sizeof j->reply.text, "threads %d cpus %d", j->post->n_threads, CPU_COUNT(&cpus));
}

/* Each pair has its own size, from none to twice the number. */
static size_t pair_bytes(const struct job *j, int from, int to)
{
    const size_t share = (size_t)(from + 2 * to) % 3;
    return share ? (size_t)j->order.number * share + (size_t)from : 0;
}

static void exchange_with_all(struct job *j)
{
    struct transfer sends[MAX_RANKS] = {0}, receives[MAX_RANKS] = {0};
    const int own = j->post->rank;
    int n = 0;
    for (int peer = 0; peer < j->order.n_ranks; peer++) {
        if (peer == own)
            continue;
        const size_t out = pair_bytes(j, own, peer), in = pair_bytes(j, peer, own);
        sends[n] = (struct transfer){peer, pattern(out, (uint64_t)own * MAX_RANKS + (uint64_t)peer), out};
        receives[n++] = (struct transfer){peer, xcalloc(in, 1), in};
    }
    j->post->fabric->exchange(j->post->fabric, sends, n, receives, n);
    bool is_right = true;
    for (int i = 0; i < n; i++) {
        const uint64_t seed = (uint64_t)receives[i].rank * MAX_RANKS + (uint64_t)own;
        is_right &= is_pattern(receives[i].bytes, receives[i].size_bytes, seed);
        free(sends[i].bytes);
        free(receives[i].bytes);
    }
    snprintf(j->reply.text, sizeof j->reply.text, "%s", is_right ? "right" : "wrong");
}

/* Pages of zeros that are only read take no memory, so only the ends are marked. */
static void send_on(struct job *j)
{
    const size_t size = (size_t)j->order.number;
    char *bytes = xcalloc(size, 1);
    bytes[0] = bytes[size - 1] = 1;
    const struct transfer t = {(j->post->rank + 1) % (int)j->order.n_ranks, bytes, size};
    j->post->fabric->exchange(j->post->fabric, &t, 1, NULL, 0);
    free(bytes);
}

static void receive(struct job *j)
{
    const size_t size = (size_t)j->order.number;
    const int n = (int)j->order.n_ranks;
    char *bytes = xcalloc(size, 1);
    j->post->fabric->exchange(j->post->fabric, NULL, 0,
                              &(struct transfer){(j->post->rank + n - 1) % n, bytes, size}, 1);
    snprintf(j->reply.text, sizeof j->reply.text, "%s", bytes[0] && bytes[size - 1] ? "right" : "wrong");
    free(bytes);
}

static void time_exchanges(struct job *j)
{
    struct transfer sends[MAX_RANKS] = {0}, receives[MAX_RANKS] = {0};
    const size_t size = (size_t)j->order.number;
    const int n = (int)j->order.n_ranks - 1, n_rounds = (int)MIN(5000, 2e9 / (double)size / n / n);
    unsigned char *out = pattern(size, 0), *in = pattern(size * (size_t)n, 0);
    for (int i = 0; i < n; i++) {
        const int peer = (j->post->rank + 1 + i) % (n + 1);
        sends[i] = (struct transfer){peer, out, size};
        receives[i] = (struct transfer){peer, in + (size_t)i * size, size};
    }
    j->post->fabric->exchange(j->post->fabric, sends, n, receives, n);
    const double began_s = clock_seconds();
    for (int round = 0; round < n_rounds; round++)
        j->post->fabric->exchange(j->post->fabric, sends, n, receives, n);
    snprintf(j->reply.text, sizeof j->reply.text, "%.1f us", 1e6 * (clock_seconds() - began_s) / n_rounds);
    free(in);
    free(out);
}

static void compute(struct job *j)
{
    for (const double until_s = clock_seconds() + (double)j->order.number / 1000; clock_seconds() < until_s;)
        continue;
}

static void block(struct job *j)
{
    usleep((useconds_t)j->order.number * 1000);
}

static void count(struct job *j)
{
    _Atomic uint64_t counter = 0;
    post_count_progress(j->post, &counter);
    for (; counter < (uint64_t)j->order.number; counter += 10)
        usleep(10000);
    post_count_progress(j->post, NULL);
}

static void compute_without_counting(struct job *j)
{
    const _Atomic uint64_t counter = 0;
    post_count_progress(j->post, &counter);
    compute(j);
    post_count_progress(j->post, NULL);
}

static void leave(struct job *j)
{
    _exit((int)j->order.number);
}

static void say(struct job *j)
{
    log_note("a note from rank %d", j->post->rank);
    log_warning("a warning from rank %d", j->post->rank);
}

/* Besides these, "fail" and "return" end the work. Times are in milliseconds. */
static const struct {
    const char *name;
    void (*run)(struct job *j);
} verbs[] = {
    {"place", show_place},
    {"exchange", exchange_with_all},
    {"send", send_on},
    {"receive", receive},
    {"time", time_exchanges},
    {"compute", compute},
    {"block", block},
    {"count", count},
    {"miscount", compute_without_counting},
    {"exit", leave},
    {"say", say},
};

static bool work(struct post *p, struct error *err)
{
    size_t size;
    for (char *bytes; (bytes = post_take(p, &size)); free(bytes)) {
        struct job j = {.post = p, .order = *(struct order *)bytes, .reply.n_echoed = size - sizeof j.order};
        if (strcmp(j.order.verb, "fail") == 0 || strcmp(j.order.verb, "return") == 0) {
            free(bytes);
            return j.order.verb[0] == 'r' || error_set(err, ERR_CORRUPT, "it was told to fail");
        }
        for (size_t i = 0; i < COUNT_OF(verbs); i++)
            if (strcmp(j.order.verb, verbs[i].name) == 0)
                verbs[i].run(&j);
        const struct iovec parts[] = {{&j.reply, sizeof j.reply}, {bytes + sizeof j.order, j.reply.n_echoed}};
        post_reply(p, parts, COUNT_OF(parts));
    }
    return true;
}

/* The driver's side. */

struct driver {
    int n_ranks;
    double timeout_s;
    struct ranks *ranks;
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    int64_t n_replies;
    bool is_quiet, has_failed;
};

static void on_reply(void *context, int rank, const void *bytes, size_t size_bytes)
{
    struct driver *d = context;
    const struct reply *r = bytes;
    pthread_mutex_lock(&d->lock);
    if (size_bytes != sizeof *r + r->n_echoed || !is_pattern((const unsigned char *)(r + 1), r->n_echoed, 1))
        printf("%d garbled\n", rank);
    else if (r->n_echoed)
        printf("%d echoed %" PRIu64 "\n", rank, r->n_echoed);
    else if (!d->is_quiet)
        printf("%d %s\n", rank, *r->text ? r->text : "done");
    d->n_replies++;
    pthread_mutex_unlock(&d->lock);
    pthread_cond_signal(&d->has_news);
}

static void on_failure(void *context, const struct error *failure)
{
    struct driver *d = context;
    pthread_mutex_lock(&d->lock);
    printf("failure %d %s\n", failure->code, failure->message);
    d->has_failed = true;
    pthread_mutex_unlock(&d->lock);
    pthread_cond_signal(&d->has_news);
}

static bool await(struct driver *d, int64_t n)
{
    pthread_mutex_lock(&d->lock);
    while (d->n_replies < n && !d->has_failed)
        pthread_cond_wait(&d->has_news, &d->lock);
    d->n_replies -= n;
    const bool ok = !d->has_failed;
    pthread_mutex_unlock(&d->lock);
    return ok;
}

static void give_order(struct driver *d, const char *whom, const char *verb, int64_t number)
{
    struct order order = {.number = number, .n_ranks = d->n_ranks};
    snprintf(order.verb, sizeof order.verb, "%s", verb);
    const size_t size = strcmp(verb, "echo") == 0 ? (size_t)number : 0;
    unsigned char *bytes = pattern(size, 1);
    struct iovec parts[1 + ECHO_PARTS] = {{&order, sizeof order}};
    for (size_t i = 0; i < ECHO_PARTS; i++) {
        const size_t from = size * i / ECHO_PARTS, to = size * (i + 1) / ECHO_PARTS;
        parts[1 + i] = (struct iovec){bytes + from, to - from};
    }
    for (int rank = 0; rank < d->n_ranks; rank++)
        if (strcmp(whom, "all") == 0 || strtol(whom, NULL, 10) == rank)
            ranks_send(d->ranks, rank, parts, size ? 1 + ECHO_PARTS : 1);
    free(bytes);
}

static void time_rounds(struct driver *d, int64_t n)
{
    d->is_quiet = true;
    const double began_s = clock_seconds();
    for (int64_t i = 0; i < n; i++) {
        give_order(d, "all", "nothing", 0);
        await(d, d->n_ranks);
    }
    printf("%.1f us\n", 1e6 * (clock_seconds() - began_s) / (double)n);
    d->is_quiet = false;
}

struct start {
    struct driver *driver;
    struct error *err;
};

static void *start(void *context)
{
    const struct start *s = context;
    struct driver *d = s->driver;
    d->ranks = ranks_start(d->n_ranks, d->timeout_s, (struct rank_handlers){on_reply, on_failure, d}, s->err);
    return NULL;
}

/* As the server does, it starts them from a thread that then ends. */
static bool start_ranks(struct driver *d, struct error *err)
{
    pthread_t thread;
    struct start s = {d, err};
    if (pthread_create(&thread, NULL, start, &s) != 0)
        return error_set(err, ERR_IO, "cannot start a thread");
    pthread_join(thread, NULL);
    if (!d->ranks)
        return false;
    printf("started");
    for (int rank = 0; rank < d->n_ranks; rank++)
        printf(" %d", ranks_status(d->ranks, rank).pid);
    puts("");
    return true;
}

static bool obey(struct driver *d, char *line, struct error *err)
{
    const char *first = strsep(&line, " \n"), *second = line ? strsep(&line, " \n") : "";
    if (strcmp(first, "start") == 0)
        return start_ranks(d, err);
    if (strcmp(first, "await") == 0)
        return await(d, strtoll(second, NULL, 10)) || error_set(err, ERR_IO, "the ranks have failed");
    if (strcmp(first, "survey") == 0) {
        struct rank_means means;
        if (!ranks_survey(d->n_ranks, &means, err))
            return false;
        printf("found %d threads %d memory %" PRIu64 "\n", ranks_found(), means.most_threads,
               means.memory_bytes);
    } else if (strcmp(first, "status") == 0) {
        const struct rank_status s = ranks_status(d->ranks, (int)strtol(second, NULL, 10));
        printf("host %s memory %" PRIu64 " counter %" PRIu64 "\n", s.host, s.memory_bytes, s.counter);
    } else if (strcmp(first, "stop") == 0) {
        ranks_stop(d->ranks);
        puts("stopped");
    } else if (strcmp(first, "rounds") == 0) {
        time_rounds(d, strtoll(second, NULL, 10));
    } else {
        give_order(d, first, second, line ? strtoll(line, NULL, 10) : 0);
    }
    return true;
}

static bool drive(int argc, char **argv, struct error *err)
{
    if (argc != 3)
        return error_set(err, ERR_USAGE, "usage: drive_ranks N_RANKS TIMEOUT_S");
    static struct driver d = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_news = PTHREAD_COND_INITIALIZER};
    d.n_ranks = (int)strtol(argv[1], NULL, 10);
    d.timeout_s = strtod(argv[2], NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    bool ok = true;
    for (char line[100]; ok && fgets(line, sizeof line, stdin);)
        ok = obey(&d, line, err);
    return ok;
}

int main(int argc, char **argv)
{
    log_set_verbose(true);
    enum process_role role;
    struct error err = {0};
    const bool ok = ranks_join(work, &role, &err) && (role == ROLE_RANK || drive(argc, argv, &err));
    if (!ok)
        log_error("%s", err.message);
    if (!ranks_leave())
        _exit(!ok);
    return !ok;
}
