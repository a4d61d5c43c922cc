/* Receiving parcels. The ranks are stand-ins, which take a batch only when the test lets them. */
#include "base/alloc.h"
#include "engine/port.h"
#include "engine/seats.h"
#include "support/check.h"
#include "support/simulation.h"

enum { STATE_BYTES = 1000, BATCH_BYTES = STATE_BYTES + 2 * PAGE_TOKENS }; /* and a token has one byte */

struct team {
    size_t queued_bytes;
};

void team_import(struct team *t, int group, struct cache_span span, const void *bytes, struct receipt *r)
{
    (void)group, (void)bytes, (void)r;
    t->queued_bytes += span.kind == CACHE_STATE ? STATE_BYTES : span.n_rows;
}

void team_export(struct team *t, int group, struct cache_span span, void *bytes, struct receipt *r)
{
    (void)t, (void)group, (void)span, (void)bytes, (void)r;
    fail();
}

bool team_is_done(struct team *t, const struct receipt *r)
{
    (void)r;
    return t->queued_bytes == 0;
}

bool team_wait(struct team *t, struct receipt *r, struct error *err)
{
    (void)err;
    return team_is_done(t, r);
}

/* Its next parcel is always there. */
struct sender {
    struct parcel_source source;
    struct toy_job *job;
    struct parcel *parcel;
    int position;
};

static bool ask(struct parcel_source *source, const struct job *job, int first_position)
{
    (void)job;
    struct sender *sender = (struct sender *)source;
    sender->position = first_position;
    sender->parcel = xcalloc(1, sizeof *sender->parcel + BATCH_BYTES);
    return true;
}

static enum parcel_news next_parcel(struct parcel_source *source, const struct parcel **parcel)
{
    struct sender *sender = (struct sender *)source;
    const int left = sender->job->job.n_prompt - 1 - sender->position;
    const int n = MIN(left, PAGE_TOKENS);
    *sender->parcel =
        (struct parcel){sender->position, n, n == left, (size_t)n + (n == left ? STATE_BYTES : 0)};
    sender->position += n;
    *parcel = sender->parcel;
    return PARCEL_ARRIVED;
}

static void end(struct parcel_source *source, bool is_complete)
{
    (void)is_complete;
    free(((struct sender *)source)->parcel);
}

struct receiver {
    struct simulation *sim;
    struct team team;
    struct cache_port port;
    struct sender senders[3];
    int n_senders;
};

static void receiver_open(struct receiver *r, int n_senders, int n_prompt)
{
    struct budget budget = toy_budget(n_senders, 400, 2 * n_senders, 64);
    budget.page_bytes = PAGE_TOKENS;
    budget.slot_bytes = STATE_BYTES;
    budget.transfer_bytes = BATCH_BYTES;
    *r = (struct receiver){simulation_new(budget), .n_senders = n_senders};
    r->port = port_new(&r->sim->scheduler.cache, &r->team, 0, &budget);
    r->sim->scheduler.port = &r->port;
    for (int i = 0; i < n_senders; i++) {
        struct id_list ids = {0};
        toy_add_random(&ids, n_prompt, &(struct random){(uint64_t)i << 32});
        r->senders[i] = (struct sender){{.ask = ask, .poll = next_parcel, .end = end},
                                        .job = simulation_submit(r->sim, ids.ids, ids.count, 1, NULL)};
        r->senders[i].job->job.source = &r->senders[i].source;
        id_list_free(&ids);
    }
}

/* Returns the bytes of the batch. */
static size_t take_turn(struct receiver *r)
{
    r->team.queued_bytes = 0;
    scheduler_plan(&r->sim->scheduler, r->sim->step, 0, (struct tempo){0});
    return r->team.queued_bytes;
}

static void receiver_close(struct receiver *r)
{
    for (int i = 0; i < r->n_senders; i++)
        r->senders[i].job->job.cancelled = true;
    seats_drop_cancelled(&r->sim->scheduler);
    scheduler_apply(&r->sim->scheduler, 0, NULL, NULL);
    simulation_drain(r->sim);
    for (int i = 0; i < r->n_senders; i++)
        toy_job_free(r->senders[i].job);
    simulation_free(r->sim);
}

static void handovers_take_turns(void **state)
{
    (void)state;
    struct receiver r;
    receiver_open(&r, 3, 5000);
    for (int i = 0; i < 6; i++)
        take_turn(&r);
    for (int i = 0; i < 3; i++)
        assert_int_equal(r.senders[i].position, 2 * (BATCH_BYTES / 2 / PAGE_TOKENS) * PAGE_TOKENS);
    receiver_close(&r);
}

static void no_batch_is_larger_than_the_budget_allows(void **state)
{
    (void)state;
    struct receiver r;
    receiver_open(&r, 1, 200);
    while (r.senders->position < 199)
        assert_in_range(take_turn(&r), 1, BATCH_BYTES);
    receiver_close(&r);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(handovers_take_turns),
        cmocka_unit_test(no_batch_is_larger_than_the_budget_allows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
