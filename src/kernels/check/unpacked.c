/* Checks that a few queries get the same bits from a tile as it lies, as many would from its panels. */
#include "kernels/check/check.h"

#include "base/alloc.h"
#include "base/random.h"

enum { MOST_WIDTH = 5 * PANEL_OUTPUTS, MOST_GROUPS = 3, N_SUMS = (FEW_QUERIES + 1) * MOST_WIDTH };

struct unpacked_case {
    const struct vector_kernels *vector;
    uint16_t rows[TILE_KEYS][MOST_WIDTH];
    float x[MOST_GROUPS][FEW_QUERIES][GROUP_INPUTS];
    float panels[MOST_GROUPS * GROUP_INPUTS * TILE_KEYS];
    float got[N_SUMS], want[N_SUMS];
    struct key_tile tile;
    int width, n_queries;
};

static void draw_case(struct unpacked_case *c, struct random *random)
{
    c->tile = (struct key_tile){.type = DTYPE_F16, .n_rows = TILE_KEYS};
    if (random_below(random, 2))
        c->tile.n_rows = 1 + random_below(random, TILE_KEYS);
    for (int key = 0; key < c->tile.n_rows; key++) {
        uint16_t *row = c->rows[key * 37 % TILE_KEYS];
        for (int i = 0; i < MOST_WIDTH; i++)
            row[i] = f32_to_f16(random_signed(random));
        c->tile.rows[key] = row;
    }
    for (int query = 0; query < FEW_QUERIES; query++)
        for (int i = 0; i < MOST_GROUPS * GROUP_INPUTS; i++)
            c->x[i / GROUP_INPUTS][query][i % GROUP_INPUTS] = random_signed(random);
    for (int i = 0; i < N_SUMS; i++)
        c->got[i] = c->want[i] = random_signed(random);
}

static bool compare_ways(struct unpacked_case *c, bool as_keys, bool accumulate, struct error *err)
{
    struct gemm_block b = {.y = c->got,
                           .y_stride = MOST_WIDTH,
                           .accumulate = accumulate,
                           .x = c->x,
                           .x_group_bytes = sizeof c->x[0],
                           .n_rows = c->n_queries,
                           .n_groups = as_keys ? CEIL_DIV(c->width, GROUP_INPUTS) : 1,
                           .ahead = c};
    (as_keys ? c->vector->times_keys : c->vector->times_values)(&b, &c->tile, c->width);
    (as_keys ? c->vector->pack_keys : c->vector->pack_values)(c->panels, &c->tile, c->width);
    for (size_t first = 0; first < (size_t)(as_keys ? TILE_KEYS : c->width); first += PANEL_OUTPUTS) {
        b.y = c->want + first;
        b.w = c->panels + first * b.n_groups * GROUP_INPUTS;
        gemm_choose(c->vector->needs, PANEL_F32, INPUT_F32)->run(&b);
    }
    for (int i = 0; i < N_SUMS; i++) {
        const bool is_arbitrary = as_keys && i % MOST_WIDTH >= c->tile.n_rows && i % MOST_WIDTH < TILE_KEYS;
        if (!is_arbitrary && c->got[i] != c->want[i])
            return error_set(err, ERR_NUMERIC, "%d queries and %s of width %d: sum %d is %.9g, not %.9g",
                             c->n_queries, as_keys ? "keys" : "values", c->width, i, c->got[i], c->want[i]);
    }
    return true;
}

bool check_unpacked(const struct vector_kernels *kernels, uint64_t seed, struct error *err)
{
    struct random random = {seed};
    struct unpacked_case *c = xcalloc(1, sizeof *c);
    c->vector = kernels;
    bool ok = true;
    for (c->width = PANEL_OUTPUTS; c->width <= MOST_WIDTH; c->width += PANEL_OUTPUTS) {
        for (c->n_queries = 1; c->n_queries <= FEW_QUERIES; c->n_queries++) {
            for (int way = 0; ok && way < 3; way++) {
                draw_case(c, &random);
                ok = compare_ways(c, way == 0, way == 2, err);
            }
        }
    }
    free(c);
    return ok;
}
