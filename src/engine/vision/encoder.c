#include "engine/vision/encoder.h"

#include "base/alloc.h"
#include "base/clock.h"

enum {
    LEAST_ROWS = 16,
    ROW_RUN = 96, /* attention reads all the keys once for so many rows, or for any fewer */
};
static const double FIRST_FLOPS_PER_S = 1e10; /* a slow machine's */

void encoder_init(struct encoder *e, const struct vision *v, const struct budget *budget, struct team *team,
                  int group)
{
    *e = (struct encoder){.vision = v, .team = team, .group = group, .pass = pass_new(budget->pass, v)};
    for (size_t kind = 0; kind < COUNT_OF(e->flops_per_s); kind++)
        e->flops_per_s[kind] = FIRST_FLOPS_PER_S;
}

void encoder_free(struct encoder *e)
{
    free(e->pass);
}

static double patches_to_go(const struct encoder *e, const struct encoding *picture)
{
    return (double)(vision_stages(e->vision) - picture->stage) * encoding_patches(picture) - picture->n_done;
}

/* The first stage is short, and frees the pixels, so it always goes first. */
static struct encoding *choose_lead(const struct encoder *e, const struct gallery *g)
{
    struct encoding *lead = NULL;
    for (struct encoding *p = TAILQ_FIRST(&g->held); p; p = TAILQ_NEXT(p, link)) {
        if (p->state != ENCODING_RUNNING)
            continue;
        if (p->stage == 0)
            return p;
        if (!lead || (e->total_passes % 2 && patches_to_go(e, p) < patches_to_go(e, lead)))
            lead = p;
    }
    return lead;
}

struct filling {
    struct encoding *pictures[MAX_PASS_TILES];
    int n_rows[MAX_PASS_TILES];
    int count;
    double flops, most_flops;
};

static void add_tile(struct encoder *e, struct filling *f, struct encoding *p)
{
    const struct vision *v = e->vision;
    struct pass *pass = e->pass;
    const double patch_flops = vision_patch_flops(v, p->stage, encoding_patches(p));
    const int unit = vision_stage_kind(v, p->stage) == STAGE_PROJECT ? vision_merged(v) : 1;
    const double affordable =
        MAX((f->most_flops - f->flops) / patch_flops, f->flops ? 0 : MAX(LEAST_ROWS, unit));
    const int room = MIN(encoding_patches(p) - p->n_done, pass->limits.n_rows - pass->count.n_rows);
    int n = (int)MIN(room, affordable);
    if (n > ROW_RUN && n < encoding_patches(p) - p->n_done)
        n -= n % ROW_RUN;
    n -= n % unit;
    if (n == 0 || f->count == MAX_PASS_TILES)
        return;
    f->pictures[f->count] = p;
    f->n_rows[f->count++] = n;
    f->flops += n * patch_flops;
    float *patches = pass_add(pass, v,
                              (struct pass_tile){p->patch_rows, p->patch_columns, p->n_done, n,
                                                 &p->patch_pages, &p->feature_pages});
    if (p->stage == 0)
        p->load.source->cut(p->load.source, p->view, p->n_done, n, patches);
}

static void run_pass(struct encoder *e, struct gallery *g, struct encoding *lead, double seconds)
{
    const double started_s = clock_seconds();
    double *flops_per_s = &e->flops_per_s[vision_stage_kind(e->vision, lead->stage)];
    struct filling f = {.most_flops = seconds * *flops_per_s};
    pass_begin(e->pass, lead->stage);
    add_tile(e, &f, lead);
    for (struct encoding *p = TAILQ_FIRST(&g->held); p; p = TAILQ_NEXT(p, link))
        if (p != lead && p->state == ENCODING_RUNNING && p->stage == lead->stage)
            add_tile(e, &f, p);

    struct error failure;
    struct receipt receipt = {0};
    team_encode(e->team, e->group, e->pass, &receipt);
    const bool ok = team_wait(e->team, &receipt, &failure);
    const bool is_last = e->pass->stage == vision_stages(e->vision) - 1;
    for (int i = 0; i < f.count; i++) {
        struct encoding *p = f.pictures[i];
        if (!ok) {
            gallery_fail(g, p, &failure);
        } else if ((p->n_done += f.n_rows[i]) == encoding_patches(p)) {
            gallery_end_stage(g, p, is_last);
            e->total_pictures += is_last;
        }
    }
    e->total_passes++;
    /* A slowdown is believed at once, and a speed-up only by degrees. */
    const double rate = f.flops / MAX(clock_seconds() - started_s, 1e-6);
    *flops_per_s = MIN(rate, (*flops_per_s + rate) / 2);
}

bool encoder_work(struct encoder *e, struct gallery *g, double allowance_s)
{
    const double end_s = clock_seconds() + allowance_s;
    const uint64_t pictures_before = e->total_pictures;
    bool any = false;
    while (e->total_pictures == pictures_before) { /* someone is waiting for a finished picture */
        any |= gallery_tend(g);
        struct encoding *lead = choose_lead(e, g);
        const double left_s = end_s - clock_seconds();
        /* The last of the allowance would buy only a small, wasteful pass. */
        if (!lead || (any && left_s < allowance_s / 3))
            break;
        run_pass(e, g, lead, left_s);
        any = true;
    }
    return any;
}
