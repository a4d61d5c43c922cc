/* Checks an index kernel against f64, on the very integers that it is given. */
#include "kernels/check/check.h"

#include <math.h>

#include "base/alloc.h"
#include "base/random.h"

enum { MOST_HEADS = 19, MOST_PAIRS = 36, MOST_WIDTH = 2 * MOST_PAIRS };

struct index_case {
    int16_t keys[TILE_KEYS][MOST_WIDTH];
    int16_t queries[MOST_HEADS * MOST_WIDTH];
    float weights[MOST_HEADS], key_scales[TILE_KEYS];
    int32_t panels[TILE_KEYS * MOST_PAIRS];
};

/* The first of each kind has equal values, so that their product is as large as any can be. */
static float draw_run(int16_t *to, int width, bool is_first, struct random *random)
{
    float values[MOST_WIDTH];
    for (int i = 0; i < width; i++)
        values[i] = is_first ? 1 : random_signed(random);
    return bf16_to_f32(narrow_to_scaled(to, values, DTYPE_I16, (size_t)width));
}

static bool check_key(const struct index_case *c, const struct index_block *b, int key, float got,
                      struct error *err)
{
    double want = 0;
    double magnitude = 0;
    for (int head = 0; head < b->n_heads; head++) {
        double product = 0;
        for (int i = 0; i < 2 * b->n_pairs; i++)
            product += (double)c->queries[head * 2 * b->n_pairs + i] * c->keys[key][i];
        const double term = c->weights[head] * fmax(0, product) * c->key_scales[key];
        want += term;
        magnitude += fabs(term);
    }
    return fabs(got - want) <= magnitude * (MOST_HEADS + 2) * 0x1p-24 ||
           error_set(err, ERR_NUMERIC, "%d heads of %d pairs: key %d scores %g, not %g", b->n_heads,
                     b->n_pairs, key, got, want);
}

bool check_index(const struct index_kernel *kernel, uint64_t seed, struct error *err)
{
    struct random random = {seed};
    struct index_case *c = xcalloc(1, sizeof *c);
    bool ok = true;
    for (int n_heads = 1; ok && n_heads <= MOST_HEADS; n_heads++) {
        const int n_pairs = INDEX_PAIRS * (1 + n_heads % (MOST_PAIRS / INDEX_PAIRS));
        struct key_tile tile = {.n_rows = TILE_KEYS, .type = DTYPE_I16};
        for (int key = 0; key < TILE_KEYS; key++) {
            c->key_scales[key] = draw_run(c->keys[key], 2 * n_pairs, key == 0, &random);
            tile.rows[key] = c->keys[key];
        }
        for (int head = 0; head < n_heads; head++)
            c->weights[head] = random_signed(&random) * draw_run(c->queries + (size_t)head * 2 * n_pairs,
                                                                 2 * n_pairs, head == 0, &random);
        vector_scalar.pack_pairs(c->panels, &tile, 2 * n_pairs, n_pairs);
        const struct index_block b = {
            c->queries, c->weights, c->panels, c->key_scales, n_heads, n_pairs, n_heads % 2 ? c : NULL};
        float y[TILE_KEYS];
        kernel->score(y, &b);
        for (int key = 0; ok && key < TILE_KEYS; key++)
            ok = check_key(c, &b, key, y[key], err);
    }
    free(c);
    return ok;
}
