#include "engine/policy.h"

#include "base/alloc.h"

enum {
    LEAST_PROMPT_ROWS = 16, /* fewer would cost as much, since the weights are read once either way */
    FIRST_PROMPT_ROWS = 64, /* before anything has been timed */
    MOST_SLOWDOWN = 3,      /* prompts may add this many decode steps' time to a step, */
};
static const double UNNOTICED_S = 0.2; /* or this much, if that is more */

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

bool policy_has_room(int n_pages_lacking, int n_spare_pages, int n_running)
{
    return n_pages_lacking + n_running <= n_spare_pages;
}

static double smoothed(double past, double now)
{
    return past > 0 ? (past + now) / 2 : now;
}

struct pace pace_after_step(struct pace pace, int n_decodes, int n_prompt_rows, double elapsed_s)
{
    if (n_prompt_rows == 0) {
        /* One step that the system held up must not lengthen the next as well. */
        pace.decode_s =
            smoothed(pace.decode_s, pace.decode_s > 0 ? MIN(elapsed_s, 2 * pace.decode_s) : elapsed_s);
    } else if (n_prompt_rows >= LEAST_PROMPT_ROWS) {
        const double decodes_s = n_decodes ? MIN(pace.decode_s, elapsed_s / 2) : 0;
        pace.row_s = smoothed(pace.row_s, (elapsed_s - decodes_s) / n_prompt_rows);
    }
    return pace;
}

static double seconds_beside_decodes(struct pace pace)
{
    return MAX(UNNOTICED_S, MOST_SLOWDOWN * pace.decode_s);
}

double policy_encoding_seconds(struct pace pace, bool beside_steps)
{
    return seconds_beside_decodes(pace) * (beside_steps ? 0.75 : 2);
}

static double rows_beside_decodes(struct pace pace)
{
    if (pace.row_s <= 0)
        return FIRST_PROMPT_ROWS;
    return MAX(LEAST_PROMPT_ROWS, seconds_beside_decodes(pace) / pace.row_s);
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
        if (c->n_rows < c->most_rows && (!nearest || c->rows_to_go < nearest->rows_to_go))
            nearest = c;
    return nearest;
}

void policy_share_rows(struct claim *claims, int n_claims, int step_rows, struct pace pace)
{
    int left = step_rows;
    struct claim *oldest = NULL;
    for (struct claim *c = claims; c < claims + n_claims; c++) {
        c->n_rows = 0;
        if (c->decoding)
            left -= grant(c, MIN(left, 1));
        else if (!oldest && c->most_rows)
            oldest = c;
    }
    if (left < step_rows)
        left = (int)MIN(left, rows_beside_decodes(pace));
    if (oldest)
        left -= grant(oldest, CEIL_DIV(left, 4));
    for (struct claim *c; left > 0 && (c = nearest_goal(claims, n_claims));)
        left -= grant(c, left);
}
