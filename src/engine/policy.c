#include "engine/policy.h"

#include <math.h>

#include "base/alloc.h"
#include "plan/budget.h"

enum {
    LEAST_PROMPT_ROWS = 16, /* fewer would cost as much, since the weights are read once either way */
    FIRST_PROMPT_ROWS = 64, /* before anything has been timed */
    MOST_SLOWDOWN = 3,      /* prompts may add this many decode steps' time to a step, */
};
static const double UNNOTICED_S = 0.2; /* or this much, if that is more */

/* A row reads all the keys before it, so the weights' share of its cost falls with its position. */
enum {
    WEIGHTS_DEPTH = 1 << 12, /* no model's weights are taken to cost a row less than so many keys */
    KEYS_DEPTH = 1 << 16,    /* from here on the keys count most, and a step does as well with fewer rows */
    LEAST_DEEP_ROWS = 4,
};
static const double DEEP_STEP_S = 1; /* for which a new request, or a cancellation, may wait */

enum {
    CROWDING_TOKENS =
        64, /* the cost of being one sequence fuller than the emptiest group; it grows as the square */
    WAITING_TOKENS = 1024, /* the cost of waiting for a seat, at first */
};

static const double FIRST_DRAFT_ROW = 1.0 / 8; /* before any has been timed */
static const double LEAST_DRAFT_ROW = 1.0 / 32;
static const double LEAST_DRAFT_GAIN = 1.1; /* chances and costs are only estimates */

bool policy_admits_before(struct standing a, struct standing b)
{
    if (a.has_run != b.has_run)
        return a.has_run;
    if (!a.has_run && a.tenant_seats != b.tenant_seats)
        return a.tenant_seats < b.tenant_seats;
    if (!a.has_run && a.request_seats != b.request_seats)
        return a.request_seats < b.request_seats;
    return a.arrival < b.arrival;
}

bool policy_preempts_before(struct standing a, struct standing b)
{
    return a.tenant_seats != b.tenant_seats ? a.tenant_seats > b.tenant_seats : a.arrival > b.arrival;
}

bool policy_has_room(int n_pages_left, int n_running)
{
    return n_pages_left >= n_running;
}

/* In tokens. Shorter prompts go first, so others hold a prompt up for no longer than it takes itself. */
static double cost_of(struct offer o, int least_sequences, uint64_t n_steps_waited)
{
    const double crowding = o.n_sequences - least_sequences;
    const double waiting = WAITING_TOKENS + (double)n_steps_waited * LEAST_PROMPT_ROWS;
    return (double)o.n_new_tokens + MIN(o.n_new_tokens, o.n_due_tokens) +
           CROWDING_TOKENS * crowding * crowding + (o.is_full ? waiting : 0);
}

int policy_choose_group(const struct offer *offers, int n_groups, uint64_t n_steps_waited)
{
    int least_sequences = INT32_MAX;
    for (int group = 0; group < n_groups; group++)
        least_sequences = MIN(least_sequences, offers[group].n_sequences);
    int best = 0;
    for (int group = 1; group < n_groups; group++) {
        const double extra = cost_of(offers[group], least_sequences, n_steps_waited) -
                             cost_of(offers[best], least_sequences, n_steps_waited);
        if (extra < 0 || (extra == 0 && offers[group].n_used_pages < offers[best].n_used_pages))
            best = group;
    }
    return best;
}

static double smoothed(double past, double now)
{
    return past > 0 ? (past + now) / 2 : now;
}

/* The rows that, at this depth, use the machine about as well as `n_rows` do at the start of a prompt. */
static double rows_at_depth(int n_rows, double depth)
{
    return depth <= KEYS_DEPTH ? n_rows : MAX(LEAST_DEEP_ROWS, floor(n_rows * (KEYS_DEPTH / depth)));
}

static struct pace pace_after_step(struct pace pace, struct step_load load, double elapsed_s)
{
    if (load.n_prompt_rows == 0) {
        /* One step that the system held up must not lengthen the next as well. */
        pace.decode_s =
            smoothed(pace.decode_s, pace.decode_s > 0 ? MIN(elapsed_s, 2 * pace.decode_s) : elapsed_s);
    } else if (load.n_prompt_rows >= rows_at_depth(LEAST_PROMPT_ROWS, load.depth)) {
        const double decodes_s = load.n_decodes ? MIN(pace.decode_s, elapsed_s / 2) : 0;
        pace.row_s = smoothed(pace.row_s, (elapsed_s - decodes_s) / load.n_prompt_rows);
        pace.depth = smoothed(pace.depth, load.depth);
    }
    return pace;
}

static double draft_row(struct pace pace)
{
    return pace.draft_row > 0 ? pace.draft_row : FIRST_DRAFT_ROW;
}

struct pace pace_after_load(struct pace pace, struct step_load load, double elapsed_s)
{
    const double past = draft_row(pace);
    if (load.n_draft_rows == 0 || load.n_prompt_rows) {
        /* A cost that stops all drafts would never be measured again, so it fades. */
        pace.draft_row = past - MAX(0, past - FIRST_DRAFT_ROW) / 128;
        return pace_after_step(pace, load, elapsed_s);
    }
    if (pace.decode_s > 0) {
        const double now = (elapsed_s / pace.decode_s - 1) / load.n_draft_rows;
        pace.draft_row = MAX(LEAST_DRAFT_ROW, past + (MIN(now, 3 * past) - past) / 4);
    }
    return pace;
}

double policy_draft_row_cost(struct pace pace, int n_decodes)
{
    return draft_row(pace) * n_decodes;
}

int policy_draft_length(const float *chances, int n_tokens, double row_cost, bool replays)
{
    int best = 0;
    double best_gain = LEAST_DRAFT_GAIN;
    double all_right = 1;
    double n_expected = 1;
    for (int n = 1; n <= n_tokens; n++) {
        all_right *= chances[n - 1];
        n_expected += all_right;
        const double n_replayed = replays ? n_expected - all_right * (n + 1) : 0;
        const double gain = n_expected / (1 + row_cost * (n + n_replayed));
        if (gain > best_gain) {
            best = n;
            best_gain = gain;
        }
    }
    return best;
}

static double seconds_beside_decodes(struct pace pace)
{
    return MAX(UNNOTICED_S, MOST_SLOWDOWN * pace.decode_s);
}

double policy_encoding_seconds(struct pace pace, bool beside_steps)
{
    return seconds_beside_decodes(pace) * (beside_steps ? 0.75 : 2);
}

/* Rows that lie deeper than those that were timed are taken to cost the most that they could. */
static double rows_within(double seconds, struct pace pace, double depth)
{
    const double growth = MAX(1, (depth + WEIGHTS_DEPTH) / (pace.depth + WEIGHTS_DEPTH));
    return pace.row_s > 0 ? seconds / (pace.row_s * growth) : 0;
}

static double paced_rows(struct step_room room, struct pace pace, double depth)
{
    if (!room.holds_up_decodes)
        return MAX(rows_at_depth(room.n_rows, depth), rows_within(DEEP_STEP_S, pace, depth));
    return MAX(rows_at_depth(pace.row_s > 0 ? LEAST_PROMPT_ROWS : FIRST_PROMPT_ROWS, depth),
               rows_within(seconds_beside_decodes(pace), pace, depth));
}

/* Returns the rows that it gave. */
static int grant(struct claim *c, int n_rows)
{
    n_rows = MIN(n_rows, c->most_rows - c->n_rows);
    c->n_rows += n_rows;
    return n_rows;
}

static struct claim *nearest_goal(struct claim *claims, int n_claims)
{
    struct claim *nearest = NULL;
    for (struct claim *c = claims; c < claims + n_claims; c++)
        if (!c->decoding && c->n_rows < c->most_rows && (!nearest || c->rows_to_go < nearest->rows_to_go))
            nearest = c;
    return nearest;
}

struct step_room policy_micro_batch(int step_rows, int n_stages, int n_decoding, int n_prompt_tokens)
{
    if (n_stages == 1)
        return (struct step_room){step_rows, step_rows, .n_prompt_rows = step_rows};
    const int n_prompt_rows = micro_batch_rows(n_stages, n_prompt_tokens);
    return (struct step_room){step_rows, CEIL_DIV(n_decoding, n_stages), .n_prompt_rows = n_prompt_rows};
}

/* A pipeline is not always full: the first decodes may be back before the last have left. Returns the rows
 * that it gave. */
static int grant_decodes(struct claim *claims, int n_claims, int most)
{
    int n_missed = 0;
    for (const struct claim *c = claims; c < claims + n_claims; c++)
        n_missed = MAX(n_missed, c->n_missed);
    int n_decodes = 0;
    for (; n_missed >= 0; n_missed--)
        for (struct claim *c = claims; c < claims + n_claims; c++)
            if (c->decoding && c->n_missed == n_missed)
                n_decodes += grant(c, n_decodes < most);
    return n_decodes;
}

/* Returns the mean position at which the rows that it gave begin. */
static double grant_prompts(struct claim *claims, int n_claims, int n_rows)
{
    struct claim *oldest = NULL;
    for (struct claim *c = claims; c < claims + n_claims; c++) {
        if (!c->decoding)
            c->n_rows = 0;
        if (!oldest && !c->decoding && c->most_rows)
            oldest = c;
    }
    int left = n_rows - (oldest ? grant(oldest, CEIL_DIV(n_rows, 4)) : 0);
    for (struct claim *c; left > 0 && (c = nearest_goal(claims, n_claims));)
        left -= grant(c, left);
    double positions = 0;
    for (const struct claim *c = claims; c < claims + n_claims; c++)
        positions += c->decoding ? 0 : (double)c->n_rows * c->position;
    return positions / MAX(1, n_rows - left);
}

void policy_share_rows(struct claim *claims, int n_claims, struct step_room room, struct pace pace)
{
    for (struct claim *c = claims; c < claims + n_claims; c++)
        c->n_rows = 0;
    const int n_decodes = grant_decodes(claims, n_claims, MIN(room.n_rows, room.n_decodes));
    room.holds_up_decodes |= n_decodes > 0;
    /* How many rows the prompts may have depends on which of them get those. */
    for (int n_rows = MIN(room.n_rows - n_decodes, room.n_prompt_rows);;) {
        const double most = paced_rows(room, pace, grant_prompts(claims, n_claims, n_rows));
        if (room.is_unpaced || n_rows <= most)
            return;
        n_rows = (int)most;
    }
}
