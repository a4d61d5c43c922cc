#include "gateway/balancer.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* Load is in tokens that a replica holds. */
enum {
    DUE_WEIGHT = 2,       /* a token that is still to be computed counts for so many more */
    REQUEST_TOKENS = 256, /* and a request for so many, as its reply is still to come */
    N_SAMPLES = 16,       /* of a larger group */
    PAGE_TOKENS = 64,     /* a shorter prefix saves nothing */
};

const char *const placement_names[] = {"new", "returned", "moved"};

static const double FULL_CACHE = 0.9;

/* Ready replicas that are equally fit for a request. */
struct group {
    struct replica **replicas;
    size_t count;
    bool is_prefill;
};

void balancer_free(struct balancer *b)
{
    free(b->ready);
    free(b->groups);
}

/* Groups. */

static int compare_kinds(const struct replica *a, const struct replica *b)
{
    const int pools = (a->pool == POOL_PREFILL) - (b->pool == POOL_PREFILL);
    return pools ? pools : strcmp(a->version, b->version);
}

static int compare(const void *left, const void *right)
{
    const struct replica *a = *(struct replica *const *)left, *b = *(struct replica *const *)right;
    return compare_kinds(a, b) ? compare_kinds(a, b) : (a->id > b->id) - (a->id < b->id);
}

static void regroup(struct balancer *b, const struct fleet *f)
{
    if (b->ready && b->n_changes == f->n_changes)
        return;
    b->n_changes = f->n_changes;
    b->ready = xgrow(b->ready, &b->ready_capacity, f->n_replicas + 1, sizeof(struct replica *));
    b->n_ready = b->n_groups = 0;
    for (size_t i = 0; i < f->n_replicas; i++)
        if (f->replicas[i]->state == REPLICA_READY)
            b->ready[b->n_ready++] = f->replicas[i];
    qsort(b->ready, b->n_ready, sizeof(struct replica *), compare);
    for (size_t i = 0; i < b->n_ready; i++) {
        if (i == 0 || compare_kinds(b->ready[i - 1], b->ready[i])) {
            b->groups = xgrow(b->groups, &b->group_capacity, b->n_groups + 1, sizeof *b->groups);
            b->groups[b->n_groups++] = (struct group){&b->ready[i], 0, b->ready[i]->pool == POOL_PREFILL};
        }
        b->groups[b->n_groups - 1].count++;
    }
}

static struct group group_of(const struct balancer *b, uint64_t version_key, bool is_prefill)
{
    for (size_t i = 0; i < b->n_groups; i++)
        if (b->groups[i].is_prefill == is_prefill && b->groups[i].replicas[0]->version_key == version_key)
            return b->groups[i];
    return (struct group){0};
}

static struct group all_versions(const struct balancer *b)
{
    struct group all = {b->ready, 0, false};
    for (size_t i = 0; i < b->n_groups && !b->groups[i].is_prefill; i++)
        all.count += b->groups[i].count;
    return all;
}

static bool was_tried(const struct wish *w, const struct replica *r)
{
    for (size_t i = 0; i < w->n_tried; i++)
        if (w->tried[i] == r->id)
            return true;
    return false;
}

static bool has_untried(struct group g, const struct wish *w)
{
    for (size_t i = 0; i < g.count; i++)
        if (!was_tried(w, g.replicas[i]))
            return true;
    return false;
}

/* Versions. */

/* Fills in each share's group, and its weight: 0 if it has nowhere to go. Returns their sum. */
static double weigh_shares(const struct balancer *b, const struct fleet *f, const struct wish *w,
                           struct group groups[], double weights[])
{
    double sum = 0;
    for (size_t i = 0; i < f->n_shares; i++) {
        groups[i] = group_of(b, version_key(f->shares[i].version), false);
        sum += weights[i] = f->shares[i].share > 0 && has_untried(groups[i], w) ? f->shares[i].share : 0;
    }
    return sum;
}

/* Steps of the golden ratio keep to the shares far more closely than chance would. */
static struct group draw_version(struct balancer *b, const struct fleet *f, const struct wish *w)
{
    if (!f->n_shares)
        return all_versions(b);
    struct group groups[MAX_SHARES], drawn = {0};
    double weights[MAX_SHARES], largest = 0;
    const double sum = weigh_shares(b, f, w, groups, weights);
    double rest = w->generates ? sum * (double)(++b->n_draws * 0x9E3779B97F4A7C15 >> 11) * 0x1p-53 : 0;
    for (size_t i = 0; i < f->n_shares && rest >= 0; i++) {
        if (weights[i] > largest)
            drawn = groups[i];
        if (w->generates)
            rest -= weights[i];
        else
            largest = fmax(largest, weights[i]);
    }
    return drawn;
}

static struct group choose_version(struct balancer *b, const struct fleet *f, const struct wish *w,
                                   double now_s)
{
    const struct group own =
        w->recall.bond >= BOND_TURN ? group_of(b, w->recall.memo.version_key, false) : (struct group){0};
    if (!own.replicas || !has_untried(own, w))
        return draw_version(b, f, w);
    const struct version_share *share = fleet_share(f, own.replicas[0]->version);
    if (!share || share->move_s <= 0 || now_s < share->move_s)
        return own;
    const struct group other = draw_version(b, f, w);
    return other.count ? other : own;
}

bool balancer_is_ready(struct balancer *b, const struct fleet *f)
{
    regroup(b, f);
    return draw_version(b, f, &(struct wish){0}).count > 0;
}

double balancer_share(struct balancer *b, const struct fleet *f, const char *version)
{
    regroup(b, f);
    if (!f->n_shares)
        return (double)group_of(b, version_key(version), false).count / (double)MAX(all_versions(b).count, 1);
    struct group groups[MAX_SHARES];
    double weights[MAX_SHARES];
    const double sum = weigh_shares(b, f, &(struct wish){0}, groups, weights);
    const struct version_share *share = fleet_share(f, version);
    return share && sum > 0 ? weights[share - f->shares] / sum : 0;
}

/* Replicas. */

static double cache_use(const struct replica *r)
{
    const int64_t limit = r->report.cache_tokens;
    return limit ? (double)(r->load.held_tokens + r->foreign_tokens) / (double)limit : 0;
}

static bool is_full(const struct balancer *b, const struct replica *r, double now_s)
{
    const int seats = r->report.max_running ? r->report.max_running : b->max_requests;
    return r->load.n_requests + r->n_foreign >= seats || cache_use(r) >= FULL_CACHE ||
           now_s < r->full_until_s;
}

/* The same tokens weigh more where they fill more of the cache. */
static double cost(const struct replica *r)
{
    const int64_t tokens = r->load.held_tokens + r->foreign_tokens + DUE_WEIGHT * r->load.due_tokens +
                           REQUEST_TOKENS * (int64_t)(r->load.n_requests + r->n_foreign);
    return (double)tokens / (1 - fmin(cache_use(r), FULL_CACHE));
}

/* Equals take turns, which spreads conversations over the caches of an idle fleet. */
static bool is_better(const struct balancer *b, const struct replica *r, const struct replica *other,
                      double now_s)
{
    if (is_full(b, r, now_s) != is_full(b, other, now_s))
        return is_full(b, other, now_s);
    return cost(r) != cost(other) ? cost(r) < cost(other) : r->turn < other->turn;
}

static struct replica *least_loaded(struct balancer *b, struct group g, const struct wish *w, double now_s)
{
    struct replica *best = NULL;
    for (size_t i = 0; i < g.count && (i < N_SAMPLES || !best); i++) {
        const bool samples = g.count > N_SAMPLES && i < N_SAMPLES;
        struct replica *r = g.replicas[samples ? (size_t)random_below(&b->random, (int)g.count) : i];
        b->n_compared++;
        if (!was_tried(w, r) && (!best || is_better(b, r, best, now_s)))
            best = r;
    }
    return best;
}

static bool is_among(struct group g, const struct replica *r)
{
    return r && r->state == REPLICA_READY && g.count && compare_kinds(g.replicas[0], r) <= 0 &&
           compare_kinds(r, g.replicas[g.count - 1]) <= 0;
}

static bool is_worth_returning(const struct balancer *b, const struct replica *holder,
                               const struct replica *best, const struct recall *recall, double now_s)
{
    const bool is_shedding = is_full(b, holder, now_s) && !is_full(b, best, now_s);
    const bool pays = cost(holder) - cost(best) <= (double)DUE_WEIGHT * recall->memo.n_tokens;
    if (recall->bond >= BOND_TURN)
        return !is_shedding || (pays && now_s >= holder->full_until_s);
    return !is_shedding && pays &&
           (recall->memo.n_uses <= MAX_BRANCHES || recall->memo.n_tokens >= PAGE_TOKENS);
}

static struct replica *choose(struct balancer *b, struct group g, struct replica *holder,
                              const struct wish *w, double now_s)
{
    struct replica *best = least_loaded(b, g, w, now_s);
    if (best && is_among(g, holder) && !was_tried(w, holder) &&
        is_worth_returning(b, holder, best, &w->recall, now_s))
        return holder;
    if (best && w->generates)
        best->turn = ++b->n_turns;
    return best;
}

/* No other replica has the stored response, so even an ejected one will do if it answers. But one that drains
 * must come to an end. */
static bool is_pinned_to(const struct wish *w, const struct replica *r)
{
    return w->recall.bond == BOND_PIN && r && !was_tried(w, r) &&
           (r->state == REPLICA_READY || (r->state == REPLICA_EJECTED && r->passes_checks) ||
            (r->state == REPLICA_DRAINING && !w->generates));
}

bool balancer_place(struct balancer *b, const struct fleet *f, const struct wish *w, double now_s,
                    struct ticket *t)
{
    regroup(b, f);
    const struct memo *memo = &w->recall.memo;
    struct replica *holder = fleet_get(f, memo->replica), *last_prefill = fleet_get(f, memo->prefill);
    struct replica *r =
        is_pinned_to(w, holder) ? holder : choose(b, choose_version(b, f, w, now_s), holder, w, now_s);
    if (!r)
        return false;
    *t = (struct ticket){.replica = r,
                         .placement = w->recall.bond < BOND_TURN ? PLACED_NEW
                                      : r == holder              ? PLACED_RETURNED
                                                                 : PLACED_MOVED};
    if (!w->generates)
        return true;
    if (r->pool == POOL_DECODE)
        t->prefill = choose(b, group_of(b, r->version_key, true), last_prefill, w, now_s);
    const bool has_prefix = r == holder || (t->prefill && t->prefill == last_prefill);
    t->held_tokens = w->n_tokens;
    t->due_tokens = MAX(w->n_tokens - (has_prefix ? memo->n_tokens : 0), 0);
    return true;
}

struct memo ticket_memo(const struct ticket *t, uint64_t key)
{
    return (struct memo){.key = key,
                         .version_key = t->replica->version_key,
                         .replica = (uint32_t)t->replica->id,
                         .prefill = t->prefill ? (uint32_t)t->prefill->id : 0,
                         .n_tokens = (uint32_t)MIN(t->held_tokens, UINT32_MAX),
                         .is_ongoing = t->placement != PLACED_NEW};
}

/* Load. Each change takes a ticket's whole part off, and puts its new part on. */

static void add_load(struct replica *r, int sign, bool is_answered, int64_t held_tokens, int64_t due_tokens)
{
    r->load.n_requests += sign;
    r->load.n_unanswered += is_answered ? 0 : sign;
    r->load.held_tokens += sign * held_tokens;
    r->load.due_tokens += sign * due_tokens;
}

static void count(const struct ticket *t, int sign)
{
    add_load(t->replica, sign, t->is_answered, t->held_tokens, t->prefill ? 0 : t->due_tokens);
    if (t->prefill && t->trusts_report)
        t->prefill->n_claims += sign;
    else if (t->prefill)
        add_load(t->prefill, sign, false, t->held_tokens, t->due_tokens);
}

static void let_go(struct replica **r, struct fleet *f, double now_s)
{
    if (*r && (*r)->state == REPLICA_DRAINING && replica_is_idle(*r))
        fleet_set_state(f, *r, REPLICA_DRAINED, "its last request has ended", now_s);
    *r = NULL;
}

void ticket_open(struct ticket *t)
{
    count(t, 1);
}

void ticket_answer(struct ticket *t, struct fleet *f, int64_t held_tokens, double now_s)
{
    count(t, -1);
    let_go(&t->prefill, f, now_s);
    t->is_answered = true;
    t->held_tokens = held_tokens;
    t->due_tokens = 0;
    count(t, 1);
}

void ticket_trust_report(struct ticket *t)
{
    count(t, -1);
    t->trusts_report = true;
    count(t, 1);
}

void ticket_close(struct ticket *t, struct fleet *f, double now_s)
{
    if (!t->replica)
        return;
    count(t, -1);
    let_go(&t->prefill, f, now_s);
    let_go(&t->replica, f, now_s);
}
