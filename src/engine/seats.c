#include "engine/seats.h"

#include "base/alloc.h"
#include "engine/disk/archive.h"
#include "engine/handover.h"
#include "engine/vision/supply.h"

/* Fewer tokens than this are not worth a wait, for another sequence or for the disk. */
enum { LEAST_AWAITED_TOKENS = 32 };

/* A prompt that does not fit skips one turn for every so many of its tokens. */
enum { TOKENS_PER_SKIPPED_TURN = 1 << 12 };

static void insert_by_arrival(struct sequence_list *list, struct sequence *q)
{
    struct sequence *later = TAILQ_FIRST(list);
    while (later && later->arrival < q->arrival)
        later = TAILQ_NEXT(later, link);
    if (later)
        TAILQ_INSERT_BEFORE(later, q, link);
    else
        TAILQ_INSERT_TAIL(list, q, link);
}

static struct standing standing_of(const struct scheduler *s, const struct sequence *q)
{
    struct standing standing = {.arrival = q->arrival, .has_run = q->has_started};
    for (const struct sequence *other = TAILQ_FIRST(&s->running); other; other = TAILQ_NEXT(other, link)) {
        standing.tenant_seats += key_equals(&other->root, &q->root);
        standing.request_seats += other->request == q->request;
    }
    return standing;
}

/* Leaving. */

static void unseat(struct scheduler *s, struct sequence *q, enum release how)
{
    handover_abandon(q);
    if (s->archive)
        archive_abandon(s->archive, &q->lease);
    if (how == RELEASE_KEEP && !q->stored_length)
        cache_snapshot(&s->cache, &q->lease, SNAPSHOT_TIP);
    cache_release(&s->cache, &q->lease, how);
    supply_release(s, q);
    if (q->drafter)
        q->drafter->free(q->drafter);
    q->drafter = NULL;
    q->stored_length = q->awaited_length = q->n_verified = 0;
    q->n_marks = 0;
    TAILQ_REMOVE(&s->running, q, link);
    s->stats.n_running--;
    for (struct sequence *other = TAILQ_FIRST(&s->waiting); other; other = TAILQ_NEXT(other, link))
        if (other->leader == q)
            other->leader = NULL;
}

static void send_back(struct scheduler *s, struct sequence *q)
{
    unseat(s, q, RELEASE_KEEP);
    insert_by_arrival(&s->waiting, q);
    s->stats.n_waiting++;
}

bool seats_preempt(struct scheduler *s)
{
    struct sequence *victim = TAILQ_FIRST(&s->running);
    for (struct sequence *q = victim; q; q = TAILQ_NEXT(q, link))
        if (policy_preempts_before(standing_of(s, q), standing_of(s, victim)))
            victim = q;
    if (victim->n_in_flight)
        return false;
    send_back(s, victim);
    s->stats.total_preemptions++;
    return true;
}

static void leave_if_over(struct scheduler *s, struct sequence *q)
{
    if (!q->is_over || q->n_in_flight)
        return;
    unseat(s, q, q->release);
    TAILQ_INSERT_TAIL(&s->ended, q, link);
}

void seats_retire(struct scheduler *s, struct sequence *q, enum release how)
{
    q->is_over = true;
    q->release = MAX(q->release, how);
    leave_if_over(s, q);
}

void seats_land(struct scheduler *s, struct sequence *q)
{
    q->n_in_flight--;
    leave_if_over(s, q);
}

bool seats_are_in_flight(const struct scheduler *s)
{
    for (const struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link))
        if (q->n_in_flight)
            return true;
    return false;
}

void seats_drop_cancelled(struct scheduler *s)
{
    struct sequence *next;
    for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = next) {
        next = TAILQ_NEXT(q, link);
        if (q->job->cancelled && !q->is_over) {
            q->end = JOB_CANCELLED;
            seats_retire(s, q, RELEASE_KEEP);
        }
    }
    for (struct sequence *q = TAILQ_FIRST(&s->waiting); q; q = next) {
        next = TAILQ_NEXT(q, link);
        if (q->job->cancelled) {
            q->end = JOB_CANCELLED;
            scheduler_remove(s, q);
            TAILQ_INSERT_TAIL(&s->ended, q, link);
        }
    }
}

/* Arriving. */

/* Once its lease has all that any cache could give. */
static void start_computing(struct scheduler *s, struct sequence *q, int n_known)
{
    struct job *job = q->job;
    q->last_snapshot = q->lease.n_tokens;
    const struct picture *last = job->n_pictures ? &job->pictures[job->n_pictures - 1] : NULL;
    struct snapshot_mark marks[MAX_PROMPT_MARKS];
    const int n_marks = snapshot_marks(
        marks, (struct prompt_outline){job->n_prompt, q->lease.n_tokens, n_known, job->message_ends,
                                       job->n_message_ends, last ? last->position + last->n_tokens : 0});
    for (int i = 0; i < n_marks; i++)
        sequence_add_mark(q, marks[i]);
    if (q->has_started)
        return;
    q->has_started = true;
    const int n_cached = MIN(q->lease.n_tokens, q->handover == HANDOVER_UNASKED ? INT32_MAX : q->n_at_hand);
    s->stats.total_prompt_tokens += (uint64_t)job->n_prompt;
    s->stats.total_cached_tokens += (uint64_t)n_cached;
    if (job->start)
        job->start(job, n_cached);
}

/* If a running sequence is about to compute a long prefix of this one, they share that prefill. */
static bool follow_leader(struct scheduler *s, struct sequence *q, int n_cached)
{
    struct sequence *leader = NULL;
    int longest = n_cached + LEAST_AWAITED_TOKENS - 1;
    for (struct sequence *other = TAILQ_FIRST(&s->running); other; other = TAILQ_NEXT(other, link)) {
        const int most = MIN(sequence_reusable(q), other->job->n_prompt);
        if (most <= MAX(longest, other->lease.n_tokens) || !key_equals(&other->root, &q->root))
            continue;
        const int length =
            sequence_sure_length(q, common_length(sequence_labels(q), sequence_labels(other), most));
        if (length > MAX(longest, other->lease.n_tokens)) {
            leader = other;
            longest = length;
        }
    }
    if (!leader)
        return false;
    q->leader = leader;
    q->shared_length = longest;
    leader->awaited_length = MAX(leader->awaited_length, longest);
    sequence_add_mark(leader, (struct snapshot_mark){longest, SNAPSHOT_BRANCH});
    return true;
}

/* Starts the lease, and returns how far the sequence agrees with any cached one. */
static int find_in_memory(struct scheduler *s, struct sequence *q)
{
    for (int most = sequence_reusable(q);;) {
        const int n_known = cache_find(&s->cache, &q->lease, &q->root, sequence_labels(q), most);
        if ((most = sequence_sure_length(q, q->lease.n_tokens)) == q->lease.n_tokens)
            return sequence_sure_length(q, n_known);
        cache_release(&s->cache, &q->lease, RELEASE_UNUSED);
    }
}

/* Returns how many tokens to take from the disk, or 0 if memory has nearly as many. */
static int find_stored(struct scheduler *s, const struct sequence *q)
{
    int length = 0;
    for (int most = sequence_reusable(q); s->archive && most != length;
         most = sequence_sure_length(q, length))
        length = archive_find(s->archive, &q->root, sequence_labels(q), most);
    const int in_memory = q->lease.n_tokens;
    return length >= in_memory + MIN(in_memory + 1, LEAST_AWAITED_TOKENS) ? length : 0;
}

/* Starts the lease anew, on the whole pages that memory has of a prefix that will come from elsewhere. */
static void find_pages(struct scheduler *s, struct sequence *q, int length)
{
    for (int most = length - 1;;) {
        cache_release(&s->cache, &q->lease, RELEASE_UNUSED);
        cache_find_pages(&s->cache, &q->lease, &q->root, sequence_labels(q), most);
        if ((most = sequence_sure_length(q, q->lease.n_tokens)) == q->lease.n_tokens)
            return;
    }
}

static int spare_pages(const struct scheduler *s)
{
    return cache_pages_left(&s->cache, &(struct lease){0}, 0) - s->stats.n_running;
}

/* A lookup takes time in proportion to the prompt, which the running sequences must not pay at every step. */
static bool skips_turn(const struct scheduler *s, struct sequence *q)
{
    if (q->n_turns_to_skip > 0 && s->stats.n_running > 0 && spare_pages(s) < q->n_wanted_pages)
        return q->n_turns_to_skip--;
    q->n_turns_to_skip = 0;
    return false;
}

static bool try_to_seat(struct scheduler *s, struct sequence *q)
{
    struct prefix_cache *cache = &s->cache;
    if (skips_turn(s, q))
        return false;
    const int n_known = find_in_memory(s, q);
    int stored_length = find_stored(s, q);
    const int n_at_hand = MAX(q->lease.n_tokens, stored_length);
    const bool receives = handover_is_wanted(q, n_at_hand);
    /* Another's prefill is worth waiting for only if it brings about as much. */
    int n_rivalled = stored_length;
    if (receives) {
        stored_length = q->job->n_prompt - 1;
        n_rivalled = MAX(n_rivalled, stored_length + 1 - q->job->source->least_tokens);
    }
    const bool follows = follow_leader(s, q, MAX(q->lease.n_tokens, n_rivalled - LEAST_AWAITED_TOKENS));
    if (stored_length)
        find_pages(s, q, stored_length);
    const int n_pages_left = cache_pages_left(cache, &q->lease, sequence_length(q));
    if (follows || !policy_has_room(n_pages_left, s->stats.n_running) ||
        (stored_length && !cache_take_slot(cache, &q->lease))) {
        cache_release(cache, &q->lease, RELEASE_UNUSED);
        q->n_turns_to_skip = follows ? 0 : sequence_length(q) / TOKENS_PER_SKIPPED_TURN;
        q->n_wanted_pages = spare_pages(s) + s->stats.n_running - n_pages_left;
        return false;
    }
    if (receives) {
        q->handover = HANDOVER_WANTED;
        q->n_at_hand = n_at_hand;
    }
    cache_admit(cache, &q->lease);
    cache_reserve(cache, &q->lease, sequence_length(q));
    sequence_prepare(q, s->vocab_size);
    scheduler_remove(s, q);
    insert_by_arrival(&s->running, q);
    s->stats.n_running++;
    q->n_overtaken = 0;
    q->stored_length = stored_length;
    if (!stored_length)
        start_computing(s, q, n_known);
    return true;
}

/* The first in line of those that come after `after`, which may be NULL. */
static struct sequence *next_in_line(const struct scheduler *s, const struct sequence *after)
{
    const struct standing passed = after ? standing_of(s, after) : (struct standing){0};
    struct sequence *first = NULL;
    struct standing best = {0};
    for (struct sequence *q = TAILQ_FIRST(&s->waiting); q; q = TAILQ_NEXT(q, link)) {
        if (sequence_is_following(q))
            continue;
        const struct standing own = standing_of(s, q);
        if ((!after || policy_admits_before(passed, own)) && (!first || policy_admits_before(own, best))) {
            first = q;
            best = own;
        }
    }
    return first;
}

/* Returns whether anyone got a seat. */
static bool seat_one(struct scheduler *s)
{
    struct sequence *too_large[MAX_OVERTAKINGS];
    int n_too_large = 0;
    for (struct sequence *q = NULL; (q = next_in_line(s, q));) {
        if (try_to_seat(s, q)) {
            while (n_too_large > 0)
                too_large[--n_too_large]->n_overtaken++;
            return true;
        }
        if (sequence_is_following(q))
            continue;
        if (q->has_started || n_too_large == MAX_OVERTAKINGS)
            break;
        too_large[n_too_large++] = q;
    }
    return false;
}

/* Whoever has been overtaken enough stops the queue, wherever fairness would place them now. */
static struct sequence *find_starving(const struct scheduler *s)
{
    struct sequence *q = TAILQ_FIRST(&s->waiting);
    while (q && (q->n_overtaken < MAX_OVERTAKINGS || sequence_is_following(q)))
        q = TAILQ_NEXT(q, link);
    return q;
}

void seats_fill(struct scheduler *s)
{
    for (bool seated = true; seated && s->stats.n_running < s->n_seats;) {
        struct sequence *starving = find_starving(s);
        seated = starving ? try_to_seat(s, starving) || sequence_is_following(starving) : seat_one(s);
    }
}

static bool restore(struct scheduler *s, struct sequence *q)
{
    const int n_before = q->lease.n_tokens;
    const bool receives = q->handover == HANDOVER_WANTED || q->handover == HANDOVER_OPEN;
    if (receives ? !handover_receive(s, q)
                 : !archive_restore(s->archive, s->port, &q->lease, sequence_labels(q), q->stored_length)) {
        send_back(s, q);
        return false;
    }
    if (q->lease.n_tokens > n_before)
        s->next_restored = q->arrival + 1;
    if (q->lease.n_tokens < q->stored_length)
        return true;
    if (!receives)
        s->stats.total_disk_tokens += (uint64_t)(q->stored_length - q->lease.n_found);
    q->stored_length = 0;
    start_computing(s, q, 0);
    return true;
}

/* The ranks take one batch at a time, so whoever had the last goes last. */
bool seats_restore(struct scheduler *s)
{
    const uint64_t first = s->next_restored;
    for (int lap = 0; lap < 2; lap++)
        for (struct sequence *q = TAILQ_FIRST(&s->running); q; q = TAILQ_NEXT(q, link))
            if (q->stored_length && (q->arrival < first) == lap && !restore(s, q))
                return false;
    return true;
}
