#include "engine/team/team.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/streaming_notes.h"
#include "engine/team/portions.h"
#include "engine/team/replies.h"

struct team {
    struct model *model;
    const struct device *device;
    struct budget budget;
    struct replies replies;
    struct runner *runner; /* for a single rank, */
    struct error failure;  /* with room for its latest; or else: */
    struct ranks *ranks;
    struct step *extract;
};

static void send_order(struct team *t, int rank, struct order order, const void *body, size_t size_bytes)
{
    const struct iovec parts[] = {{&order, sizeof order}, {(void *)body, size_bytes}};
    ranks_send(t->ranks, rank, parts, COUNT_OF(parts));
}

/* For an order that has a reply. */
static void ask(struct team *t, int rank, struct debt debt, const void *body, size_t size_bytes)
{
    replies_expect(&t->replies, rank, debt);
    send_order(t, rank, (struct order){debt.kind, debt.span}, body, size_bytes);
}

/* For an order that a single rank has carried out. The first failure stands, and a device's is final. */
static void settle(struct team *t, struct receipt *r, bool ok, const struct error *failure)
{
    if (ok)
        return;
    if (!r->failure.code)
        r->failure = *failure;
    if (failure->code == ERR_DEVICE && team_is_sound(t, &(struct error){0}))
        replies_handlers(&t->replies).on_failure(&t->replies, failure);
}

static void assign_parts(struct team *t, struct receipt *r)
{
    const struct model *m = t->model;
    const struct team_options *o = &t->replies.options;
    char *resolved = m->folder[0] == '/' ? NULL : realpath(m->folder, NULL);
    const char *folder = resolved ? resolved : m->folder;
    const size_t size_bytes = sizeof(struct assignment) + strlen(folder) + 1;
    struct assignment *a = xcalloc(1, size_bytes);
    *a = (struct assignment){.model = m->options,
                             .device = t->device->options,
                             .config_checksum = m->config_checksum,
                             .budget = t->budget};
    a->device.n_threads = o->chooses_threads ? 0 : a->device.n_threads;
    snprintf(a->kernels, sizeof a->kernels, "%s", t->device->kernels);
    memcpy(a->folder, folder, strlen(folder) + 1);
    for (int rank = 0; rank < layout_ranks(&m->layout); rank++)
        ask(t, rank, (struct debt){.kind = ORDER_LOAD, .receipt = r}, a, size_bytes);
    free(a);
    free(resolved);
}

static bool load_everywhere(struct team *t, struct error *err)
{
    const int n_ranks = layout_ranks(&t->budget.layout);
    uint64_t total_bytes = 0;
    for (int rank = n_ranks - 1; rank >= 0; rank--) {
        model_take_place(t->model, rank);
        budget_measure(&t->budget, t->model, t->device);
        total_bytes += weights_load_bytes(&t->model->weights);
    }
    t->extract = step_new(budget_step_room(&t->budget));
    if (!(t->ranks = ranks_start(n_ranks, t->replies.options.timeout_s, replies_handlers(&t->replies), err)))
        return false;
    struct receipt receipt = {0};
    assign_parts(t, &receipt);
    struct progress progress = progress_start("loading weights", PROGRESS_BYTES, 0, total_bytes);
    while (!replies_await(&t->replies, &receipt, 0.25)) {
        uint64_t done_bytes = 0;
        for (int rank = 0; rank < n_ranks; rank++)
            done_bytes += ranks_status(t->ranks, rank).counter;
        progress_update(&progress, done_bytes);
    }
    progress_end(&progress);
    return team_wait(t, &receipt, err);
}

static bool load_here(struct team *t, struct error *err)
{
    if ((t->runner = runner_open(t->model, t->device, &t->budget, NULL, err)))
        team_refresh(t, &(struct receipt){0});
    return t->runner != NULL;
}

static void tell_loss(struct team *t)
{
    struct loss loss = {0};
    for (int rank = 0; rank < layout_ranks(&t->budget.layout); rank++) {
        loss.squared_error += team_report(t, rank).experts_loss.squared_error;
        loss.squared_weights += team_report(t, rank).experts_loss.squared_weights;
    }
    if (loss.squared_weights > 0)
        log_note("the experts were requantised, with an RMS error of %.2f%% of their weights' RMS",
                 100 * sqrt(loss.squared_error / loss.squared_weights));
}

/* The slowest disk sets the pace. */
static void tell_streaming(struct team *t)
{
    struct disk_facts disk = team_report(t, 0).disk;
    for (int rank = 1; rank < layout_ranks(&t->budget.layout); rank++)
        if (team_report(t, rank).disk.bytes_per_s < disk.bytes_per_s)
            disk = team_report(t, rank).disk;
    if (t->budget.streams_weights) {
        note_residency(&t->budget);
        note_disk(&t->budget, disk);
    }
}

struct team *team_open(struct model *m, const struct device *device, const struct budget *budget,
                       struct team_options options, struct error *err)
{
    struct team *t = xmalloc(sizeof *t);
    *t = (struct team){.model = m, .device = device, .budget = *budget};
    replies_init(&t->replies, m, device, options);
    if ((layout_ranks(&m->layout) == 1 ? load_here : load_everywhere)(t, err)) {
        tell_loss(t);
        tell_streaming(t);
        return t;
    }
    team_close(t);
    return NULL;
}

void team_close(struct team *t)
{
    if (!t)
        return;
    ranks_stop(t->ranks);
    runner_close(t->runner);
    replies_free(&t->replies);
    free(t->extract);
    free(t);
}

static int rank_at(const struct layout *l, int stage, int group, int member)
{
    return (stage * l->dp + group) * l->tp + member;
}

/* To all ranks of a data group that have one lane of its pages. */
static void send_step(struct team *t, int group, int lane, const struct step *step, struct debt debt)
{
    const struct layout *l = &t->budget.layout;
    const size_t size_bytes =
        step_extract(t->extract, step, (struct rank_group){.size = l->cp, .index = lane});
    for (int member = lane; member < l->tp; member += l->cp) {
        for (int stage = 0; stage < l->pp - 1; stage++)
            send_order(t, rank_at(l, stage, group, member), (struct order){.kind = ORDER_STEP}, t->extract,
                       size_bytes);
        ask(t, rank_at(l, l->pp - 1, group, member), debt, t->extract, size_bytes);
    }
}

/* Of all ranks, since any one's failed read spoils the results of the rest. */
static void take_accounts(struct team *t, struct receipt *r)
{
    if (!t->budget.streams_weights)
        return;
    for (int rank = 0; t->ranks && rank < layout_ranks(&t->budget.layout); rank++)
        ask(t, rank, (struct debt){.kind = ORDER_ACCOUNT, .receipt = r}, NULL, 0);
    if (!t->runner)
        return;
    pthread_mutex_lock(&t->replies.lock);
    t->replies.ranks->report.streamed = runner_streamed(t->runner);
    pthread_mutex_unlock(&t->replies.lock);
}

void team_recover(struct team *t)
{
    for (int rank = 0; t->ranks && rank < layout_ranks(&t->budget.layout); rank++)
        send_order(t, rank, (struct order){.kind = ORDER_RECOVER}, NULL, 0);
}

void team_step(struct team *t, struct step *const *steps, float *logits, struct receipt *r)
{
    const struct layout *l = &t->budget.layout;
    if (t->runner) {
        settle(t, r, runner_run(t->runner, steps[0], logits, &t->failure), &t->failure);
        take_accounts(t, r);
        return;
    }
    int most_rows = 0;
    for (int group = 0; group < l->dp; group++)
        most_rows = MAX(most_rows, steps[group]->count.n_rows);
    for (int group = 0; group < l->dp; group++) {
        steps[group]->most_rows = most_rows;
        const struct debt debt = {.kind = ORDER_STEP,
                                  .span.n_rows = steps[group]->count.n_outputs,
                                  .destination = logits + (size_t)group * t->budget.step.n_outputs *
                                                              t->model->vocab_size,
                                  .receipt = r};
        for (int lane = 0; lane < l->cp; lane++)
            send_step(t, group, lane, steps[group], debt);
    }
    take_accounts(t, r);
}

void team_encode(struct team *t, int group, const struct pass *pass, struct receipt *r)
{
    if (t->runner)
        settle(t, r, runner_encode(t->runner, pass, &t->failure), &t->failure);
    else
        ask(t, rank_at(&t->budget.layout, 0, group, 0), (struct debt){.kind = ORDER_ENCODE, .receipt = r},
            pass, pass_bytes(pass));
}

/* Imports from `whole`, or else exports. */
static void move_span(struct team *t, int group, struct debt debt, const char *whole)
{
    const struct layout *l = &t->budget.layout;
    const bool is_paged = debt.span.kind == CACHE_PAGED;
    const int lane = is_paged ? page_lane(debt.span.index, l->cp) : 0;
    debt.span.index = is_paged ? page_on_rank(debt.span.index, l->cp) : debt.span.index;
    for (int stage = 0; stage < l->pp; stage++) {
        for (int member = lane; member < l->tp; member += is_paged ? l->cp : 1) {
            const int rank = rank_at(l, stage, group, member);
            const struct portion portion = {t->model, t->device, layout_place(l, rank), debt.span};
            const size_t size_bytes = portion_bytes(portion);
            if (size_bytes && whole) {
                char *own = xmalloc(size_bytes);
                portion_cut(portion, own, whole);
                ask(t, rank, debt, own, size_bytes);
                free(own);
            } else if (size_bytes && !portion_is_copy(portion)) {
                ask(t, rank, debt, NULL, 0);
            }
        }
    }
}

void team_import(struct team *t, int group, struct cache_span span, const void *bytes, struct receipt *r)
{
    if (t->runner)
        settle(t, r, runner_import(t->runner, span, bytes, &t->failure), &t->failure);
    else
        move_span(t, group, (struct debt){ORDER_IMPORT, span, .receipt = r}, bytes);
}

void team_export(struct team *t, int group, struct cache_span span, void *bytes, struct receipt *r)
{
    if (t->runner)
        settle(t, r, runner_export(t->runner, span, bytes, &t->failure), &t->failure);
    else
        move_span(t, group, (struct debt){ORDER_EXPORT, span, bytes, .receipt = r}, NULL);
    if (t->budget.layout.pp > 1) /* only then may a span come from a step that has not landed */
        take_accounts(t, r);
}

void team_refresh(struct team *t, struct receipt *r)
{
    for (int rank = 0; t->ranks && rank < layout_ranks(&t->budget.layout); rank++)
        ask(t, rank, (struct debt){.kind = ORDER_REPORT, .receipt = r}, NULL, 0);
    if (!t->runner)
        return;
    pthread_mutex_lock(&t->replies.lock);
    t->replies.ranks->report = rank_report(t->runner, t->device);
    pthread_mutex_unlock(&t->replies.lock);
}

void team_begin_trace(struct team *t, struct trace_wish wish)
{
    if (t->runner)
        runner_begin_trace(t->runner, wish);
    for (int rank = 0; t->ranks && rank < layout_ranks(&t->budget.layout); rank++)
        send_order(t, rank, (struct order){.kind = ORDER_TRACE}, &wish, sizeof wish);
}

void team_end_trace(struct team *t, struct trace *out, struct receipt *r)
{
    *out = trace_new(layout_ranks(&t->budget.layout));
    if (t->runner)
        out->ranks[0] = runner_end_trace(t->runner);
    for (int rank = 0; t->ranks && rank < out->n_ranks; rank++)
        ask(t, rank, (struct debt){ORDER_RECOUNT, .destination = (void *)&out->ranks[rank], .receipt = r},
            NULL, 0);
}

void team_measure(struct team *t, struct ceilings *out, struct receipt *r)
{
    if (t->runner)
        settle(t, r, runner_measure(t->runner, out, &t->failure), &t->failure);
    for (int rank = 0; t->ranks && rank < layout_ranks(&t->budget.layout); rank++)
        ask(t, rank, (struct debt){ORDER_MEASURE, .destination = &out[rank], .receipt = r}, NULL, 0);
}

bool team_is_done(struct team *t, const struct receipt *r)
{
    return replies_await(&t->replies, r, 0);
}

bool team_wait(struct team *t, struct receipt *r, struct error *err)
{
    replies_await(&t->replies, r, HUGE_VAL);
    if (!r->failure.code)
        return true;
    *err = r->failure;
    r->failure.code = ERR_NONE;
    return false;
}

bool team_is_sound(struct team *t, struct error *err)
{
    pthread_mutex_lock(&t->replies.lock);
    const bool is_sound = !t->replies.failure.code;
    if (!is_sound)
        *err = t->replies.failure;
    pthread_mutex_unlock(&t->replies.lock);
    return is_sound;
}

struct rank_report team_report(struct team *t, int rank)
{
    pthread_mutex_lock(&t->replies.lock);
    const struct rank_report report = t->replies.ranks[rank].report;
    pthread_mutex_unlock(&t->replies.lock);
    return report;
}

struct rank_status team_status(struct team *t, int rank)
{
    if (t->ranks)
        return ranks_status(t->ranks, rank);
    struct rank_status status = {.pid = getpid(), .memory_bytes = process_memory()};
    gethostname(status.host, sizeof status.host - 1);
    return status;
}
