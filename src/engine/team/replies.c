#include "engine/team/replies.h"

#include <math.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "engine/team/portions.h"

void replies_init(struct replies *r, const struct model *m, const struct device *device,
                  struct team_options options)
{
    const int n_ranks = layout_ranks(&m->layout);
    *r = (struct replies){.model = m,
                          .device = device,
                          .options = options,
                          .ranks = xcalloc((size_t)n_ranks, sizeof *r->ranks)};
    for (int rank = 0; rank < n_ranks; rank++)
        STAILQ_INIT(&r->ranks[rank].debts);
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->changed, NULL);
}

/* Returns whether that was the last of its receipt. */
static bool settle_first(struct replies *r, int rank)
{
    struct debt *debt = STAILQ_FIRST(&r->ranks[rank].debts);
    STAILQ_REMOVE_HEAD(&r->ranks[rank].debts, link);
    if (r->failure.code)
        debt->receipt->failure = r->failure;
    const bool is_done = --debt->receipt->n_awaited == 0;
    if (is_done)
        debt->receipt->done_s = clock_seconds();
    free(debt);
    if (is_done)
        pthread_cond_broadcast(&r->changed);
    return is_done;
}

static void settle_all(struct replies *r)
{
    for (int rank = 0; rank < layout_ranks(&r->model->layout); rank++)
        while (!STAILQ_EMPTY(&r->ranks[rank].debts))
            settle_first(r, rank);
}

void replies_free(struct replies *r)
{
    settle_all(r);
    pthread_cond_destroy(&r->changed);
    pthread_mutex_destroy(&r->lock);
    free(r->ranks);
}

static void place_logits(const struct model *m, const struct place *place, const struct debt *debt,
                         const float *own)
{
    const struct share share = model_vocabulary(m, place);
    for (size_t row = 0; row < (size_t)debt->span.n_rows; row++)
        memcpy((float *)debt->destination + row * m->vocab_size + share.first, own + row * share.n,
               share.n * sizeof *own);
}

static size_t expected_bytes(const struct debt *debt, struct portion portion, const void *bytes)
{
    switch (debt->kind) {
    case ORDER_STEP:
        return sizeof(float) * debt->span.n_rows * model_vocabulary(portion.model, &portion.place).n;
    case ORDER_EXPORT:
        return portion_bytes(portion);
    case ORDER_ENCODE:
        return sizeof(struct error);
    case ORDER_ACCOUNT:
        return sizeof(struct account);
    case ORDER_IMPORT:
        return 0;
    case ORDER_RECOUNT:
        return rank_trace_bytes(((const struct rank_trace *)bytes)->count);
    case ORDER_MEASURE:
        return sizeof(struct ceilings);
    default:
        return sizeof(struct rank_report);
    }
}

static void on_reply(void *context, int rank, const void *bytes, size_t size_bytes)
{
    struct replies *r = context;
    pthread_mutex_lock(&r->lock);
    const struct debt *debt = STAILQ_FIRST(&r->ranks[rank].debts);
    pthread_mutex_unlock(&r->lock);
    assert(debt);
    const struct portion portion = {r->model, r->device, layout_place(&r->model->layout, rank), debt->span};
    assert(size_bytes == expected_bytes(debt, portion, bytes));
    if (debt->kind == ORDER_STEP)
        place_logits(r->model, &portion.place, debt, bytes);
    if (debt->kind == ORDER_EXPORT)
        portion_join(portion, debt->destination, bytes);
    if (debt->kind == ORDER_RECOUNT)
        *(struct rank_trace **)debt->destination = memcpy(xmalloc(size_bytes), bytes, size_bytes);
    if (debt->kind == ORDER_MEASURE)
        memcpy(debt->destination, bytes, size_bytes);

    pthread_mutex_lock(&r->lock);
    if (debt->kind == ORDER_LOAD || debt->kind == ORDER_REPORT)
        r->ranks[rank].report = *(const struct rank_report *)bytes;
    const struct account *account = debt->kind == ORDER_ACCOUNT ? bytes : NULL;
    const struct error *failure = account ? &account->failure : debt->kind == ORDER_ENCODE ? bytes : NULL;
    if (account)
        r->ranks[rank].report.streamed = account->streamed;
    if (failure && failure->code && !debt->receipt->failure.code) {
        debt->receipt->failure = *failure;
        error_prefix(&debt->receipt->failure, "rank %d", rank);
    }
    const bool is_done = settle_first(r, rank);
    pthread_mutex_unlock(&r->lock);
    if (is_done && r->options.wake)
        r->options.wake(r->options.context);
}

static void on_failure(void *context, const struct error *failure)
{
    struct replies *r = context;
    pthread_mutex_lock(&r->lock);
    r->failure = *failure;
    settle_all(r);
    pthread_mutex_unlock(&r->lock);
    if (r->options.on_failure)
        r->options.on_failure(r->options.context);
}

struct rank_handlers replies_handlers(struct replies *r)
{
    return (struct rank_handlers){on_reply, on_failure, r};
}

void replies_expect(struct replies *r, int rank, struct debt debt)
{
    struct debt *own = memcpy(xmalloc(sizeof debt), &debt, sizeof debt);
    pthread_mutex_lock(&r->lock);
    debt.receipt->n_awaited++;
    STAILQ_INSERT_TAIL(&r->ranks[rank].debts, own, link);
    if (r->failure.code)
        settle_first(r, rank);
    pthread_mutex_unlock(&r->lock);
}

bool replies_await(struct replies *r, const struct receipt *receipt, double most_s)
{
    const double end_s = clock_seconds() + MIN(most_s, 1e9);
    const struct timespec end = {(time_t)end_s, (long)(fmod(end_s, 1) * 1e9)};
    pthread_mutex_lock(&r->lock);
    while (receipt->n_awaited && most_s > 0 &&
           pthread_cond_clockwait(&r->changed, &r->lock, CLOCK_MONOTONIC, &end) == 0) {
    }
    const bool is_done = receipt->n_awaited == 0;
    pthread_mutex_unlock(&r->lock);
    return is_done;
}
