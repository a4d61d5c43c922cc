#include "gateway/rollout/judge.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"

const char *const measure_names[] = {"errors", "first_token", "token_time", "memory", NULL};
const char *const verdict_names[] = {"unsure", "good", "bad", "unmeasured", NULL};

/* Shorter times count as these: the gateway cannot tell them apart, and no user can. */
static const double least_first_token_s = 2e-3, least_token_s = 1e-4;

/* A client that leaves sooner than this, without a token, was not kept waiting. */
static const double least_given_up_s = 1;

/* A time that fewer of the stable version's requests have is not waited for. */
static const double least_timed_part = 0.05;

/* In the tally's unit. */
static double limit_of(const struct rollout_settings *s, enum measure measure)
{
    return measure == MEASURE_ERRORS ? s->limits[measure] : log(s->limits[measure]);
}

/* A ratio is clipped well beyond its limit: with the default limit, at 4.7. */
static struct tally_terms terms_of(const struct rollout_settings *s, enum measure measure)
{
    return (struct tally_terms){measure == MEASURE_ERRORS ? 1 : log(3) + 2 * limit_of(s, measure), s->risk};
}

void judge_begin_step(struct judge *j)
{
    j->evidence = (struct evidence){0};
    memset(j->unpaired, 0, sizeof j->unpaired);
    matcher_clear(&j->first_tokens);
    matcher_clear(&j->token_times);
}

/* As soon as each side has had a request, their rates of failure since the last such moment are one sample.
 * An outage that strikes both then cancels out. */
static void add_ending(struct judge *j, const struct rollout_settings *s, enum side side, bool has_failed)
{
    j->evidence.n_requests[side]++;
    j->evidence.n_failed[side] += has_failed;
    j->unpaired[side].n_failed += has_failed;
    if (++j->unpaired[side].n_requests > 1 << 30)
        j->unpaired[side].n_requests = j->unpaired[side].n_failed = 0;
    double rates[N_SIDES];
    for (int i = 0; i < N_SIDES; i++) {
        if (!j->unpaired[i].n_requests)
            return;
        rates[i] = (double)j->unpaired[i].n_failed / j->unpaired[i].n_requests;
    }
    tally_add(&j->evidence.tallies[MEASURE_ERRORS], terms_of(s, MEASURE_ERRORS),
              rates[SIDE_CANARY] - rates[SIDE_STABLE]);
    memset(j->unpaired, 0, sizeof j->unpaired);
}

static void add_timing(struct judge *j, const struct rollout_settings *s, enum side side,
                       enum measure measure, const struct timing *t)
{
    double log_ratio;
    j->evidence.n_timed[measure] += side == SIDE_STABLE;
    if (matcher_add(measure == MEASURE_FIRST_TOKEN ? &j->first_tokens : &j->token_times, side, t, &log_ratio))
        tally_add(&j->evidence.tallies[measure], terms_of(s, measure), log_ratio);
}

/* Negative if it is unknown. A version that hangs until its clients give up must not go unseen, so their wait
 * counts; but only in a new conversation, where it is known that little was cached. */
static double first_token_time(const struct request_outcome *o)
{
    const double waited_s = o->ended_s - o->started_s;
    if (o->blame == BLAME_NONE)
        return o->first_token_s;
    if (o->blame != BLAME_CLIENT || o->status >= 400)
        return -1;
    return o->first_token_s < 0 && o->is_new && waited_s >= least_given_up_s ? waited_s : o->first_token_s;
}

void judge_add_request(struct judge *j, const struct rollout_settings *s, enum side side,
                       const struct request_outcome *o)
{
    if (o->blame == BLAME_NONE || o->blame == BLAME_WORKER)
        add_ending(j, s, side, o->blame == BLAME_WORKER);
    const double first_token_s = first_token_time(o);
    if (first_token_s < 0)
        return;

    /* If a worker does not say what was cached, a later turn is at least never paired with a first. */
    const double prompt = (double)MAX(o->prompt_tokens, 0);
    const double cached = o->cached_tokens >= 0 ? MIN((double)o->cached_tokens, prompt) : 0;
    const double apart = o->cached_tokens < 0 && !o->is_new ? 2 : 0;
    /* The added tokens stand for a request's fixed costs, below which its size hardly matters. */
    struct timing t = {
        .traits = {log(prompt - cached + 16), log(prompt + 256) + apart, log(1 + MAX(o->n_beside, 0))},
        .log_time = log(MAX(first_token_s, least_first_token_s)),
        .time_s = o->ended_s,
    };
    add_timing(j, s, side, MEASURE_FIRST_TOKEN, &t);

    if (o->blame != BLAME_NONE || o->generated_tokens < 2 || o->generation_s < 0)
        return;
    const double n_gaps = (double)o->generated_tokens - 1;
    t.traits[TRAIT_WORK] = log(n_gaps) / 2; /* it matters far less to a rate */
    t.traits[TRAIT_CONTEXT] = log(prompt + n_gaps / 2 + 256);
    t.log_time = log(MAX(o->generation_s / n_gaps, least_token_s));
    add_timing(j, s, side, MEASURE_TOKEN_TIME, &t);
}

static double memory_ratio(struct memory_reading m)
{
    return m.bytes[SIDE_STABLE] > 0 ? m.bytes[SIDE_CANARY] / m.bytes[SIDE_STABLE] : NAN;
}

static void keep_worse(struct memory_reading *worst, struct memory_reading m)
{
    if (!(memory_ratio(m) <= memory_ratio(*worst)))
        *worst = m;
}

struct memory_reading memory_read(const struct fleet *f, const char *stable, const char *canary)
{
    struct memory_sum {
        double count, own_bytes, cache_bytes, n_devices, device_bytes;
    } sums[N_POOLS][N_SIDES] = {0};
    for (size_t i = 0; i < f->n_replicas; i++) {
        const struct replica *r = f->replicas[i];
        const bool is_canary = strcmp(r->version, canary) == 0;
        if (r->state != REPLICA_READY || !r->report.memory_bytes ||
            (!is_canary && strcmp(r->version, stable) != 0))
            continue;
        const uint64_t cache_bytes = MIN(r->report.cache_memory_bytes, r->report.memory_bytes - 1);
        struct memory_sum *sum = &sums[r->pool][is_canary ? SIDE_CANARY : SIDE_STABLE];
        sum->count++;
        sum->own_bytes += (double)(r->report.memory_bytes - cache_bytes);
        sum->cache_bytes += (double)cache_bytes;
        sum->n_devices += r->report.device_bytes > 0;
        sum->device_bytes += (double)r->report.device_bytes;
    }
    struct memory_reading worst = {0};
    for (int pool = 0; pool < N_POOLS; pool++) {
        const struct memory_sum *old = &sums[pool][SIDE_STABLE], *new = &sums[pool][SIDE_CANARY];
        if (old->count == 0 || new->count == 0)
            continue;
        const double cache_bytes = old->cache_bytes / old->count;
        keep_worse(&worst, (struct memory_reading){.bytes = {old->own_bytes / old->count + cache_bytes,
                                                             new->own_bytes / new->count + cache_bytes}});
        if (old->n_devices > 0 && new->n_devices > 0)
            keep_worse(&worst,
                       (struct memory_reading){
                           {old->device_bytes / old->n_devices, new->device_bytes / new->n_devices}, true});
    }
    return worst;
}

void judge_add_memory(struct judge *j, const struct rollout_settings *s, struct memory_reading reading,
                      double elapsed_s)
{
    const double limit = s->limits[MEASURE_MEMORY];
    const bool stays_over = memory_ratio(j->memory) > limit && memory_ratio(reading) > limit;
    j->memory_over_s = stays_over ? j->memory_over_s + elapsed_s : 0;
    j->memory = reading;
}

static enum verdict memory_verdict(const struct judge *j, const struct rollout_settings *s)
{
    const double ratio = memory_ratio(j->memory);
    if (isnan(ratio))
        return VERDICT_UNMEASURED;
    if (ratio <= s->limits[MEASURE_MEMORY])
        return VERDICT_GOOD;
    return j->memory_over_s >= s->patience_s ? VERDICT_BAD : VERDICT_UNSURE;
}

enum verdict judge_verdict(const struct judge *j, const struct rollout_settings *s, enum measure measure)
{
    if (measure == MEASURE_MEMORY)
        return memory_verdict(j, s);
    const struct evidence *e = &j->evidence;
    const struct tally_sums *t = &e->tallies[measure];
    const double limit = limit_of(s, measure), mean = tally_mean(t);
    if (mean > limit && tally_shows_above(t, terms_of(s, measure), limit / 2))
        return VERDICT_BAD;
    if (mean <= limit && tally_shows_below(t, terms_of(s, measure), limit * 3 / 2))
        return VERDICT_GOOD;
    const double n_answered = e->n_requests[SIDE_STABLE] - e->n_failed[SIDE_STABLE];
    const bool is_rare = measure != MEASURE_ERRORS && e->n_timed[measure] < least_timed_part * n_answered;
    return is_rare ? VERDICT_UNMEASURED : VERDICT_UNSURE;
}

struct finding judge_finding(const struct judge *j, const struct rollout_settings *s, enum measure measure)
{
    if (measure == MEASURE_MEMORY)
        return (struct finding){memory_ratio(j->memory), NAN, NAN, NAN};
    const struct tally_sums *t = &j->evidence.tallies[measure];
    if (t->count == 0)
        return (struct finding){NAN, NAN, NAN, 0};
    const struct tally_terms terms = terms_of(s, measure);
    const struct finding f = {tally_mean(t), tally_low(t, terms), tally_high(t, terms), t->count};
    return measure == MEASURE_ERRORS ? f : (struct finding){exp(f.value), exp(f.low), exp(f.high), t->count};
}

void judge_describe(const struct judge *j, const struct rollout_settings *s, enum measure measure,
                    struct buffer *out)
{
    static const char *const subjects[] = {"errors", "time to first token", "time per token", "memory"};
    const struct evidence *e = &j->evidence;
    const struct finding f = judge_finding(j, s, measure);
    const double limit = s->limits[measure];
    buffer_printf(out, "%s: ", subjects[measure]);
    if (measure == MEASURE_ERRORS)
        buffer_printf(out, "%.0f in %.0f requests against %.0f in %.0f (limit +%g%%)",
                      e->n_failed[SIDE_CANARY], e->n_requests[SIDE_CANARY], e->n_failed[SIDE_STABLE],
                      e->n_requests[SIDE_STABLE], 100 * limit);
    else if (judge_verdict(j, s, measure) == VERDICT_UNMEASURED)
        buffer_add_text(out, "not reported");
    else if (measure == MEASURE_MEMORY)
        buffer_printf(out, "%.2f times (%s against %s%s, limit %g)", f.value,
                      format_bytes((uint64_t)j->memory.bytes[SIDE_CANARY]).text,
                      format_bytes((uint64_t)j->memory.bytes[SIDE_STABLE]).text,
                      j->memory.is_on_device ? " on a device" : "", limit);
    else if (f.n_samples == 0)
        buffer_add_text(out, "no pair of like requests yet");
    else
        buffer_printf(out, "%.2f times (%.2f to %.2f from %.0f pairs, limit %g)", f.value, f.low, f.high,
                      f.n_samples, limit);
}
