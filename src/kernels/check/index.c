/* Checks an index kernel against f64, on the very integers that it is given. */
#include "kernels/check/check.h"

#include <math.h>

#include "base/alloc.h"
#include "base/random.h"

enum { N_ROWS = 2, MOST_HEADS = 19, MOST_STEPS = 9, MOST_WIDTH = MOST_STEPS * 2 * INDEX_PAIRS };

struct index_case {
    int16_t keys[TILE_KEYS][MOST_WIDTH], queries[N_ROWS * MOST_HEADS][MOST_WIDTH];
    float weights[N_ROWS * MOST_HEADS], key_scales[TILE_KEYS], floors[N_ROWS];
    int16_t placed[N_ROWS * MOST_HEADS * MOST_WIDTH];
    int32_t panels[TILE_KEYS * MOST_WIDTH / 2];
};

/* The first of each kind has equal values, so that their product is as large as any can be. */
static float draw_run(int16_t *to, int width, bool is_first, struct random *random)
{
    float values[MOST_WIDTH];
    for (int i = 0; i < width; i++)
        values[i] = is_first ? 1 : random_signed(random);
    return bf16_to_f32(narrow_to_scaled(to, values, DTYPE_I16, (size_t)width));
}

static bool check_key(const struct index_case *c, const struct index_block *b, int row, int key,
                      const struct index_scores *got, struct error *err)
{
    double want = 0;
    double magnitude = 0;
    for (int head = row * b->n_heads; head < (row + 1) * b->n_heads; head++) {
        double product = 0;
        for (int i = 0; i < b->n_steps * 2 * INDEX_PAIRS; i++)
            product += (double)c->queries[head][i] * c->keys[key][i];
        const double term = c->weights[head] * fmax(0, product) * c->key_scales[key];
        want += term;
        magnitude += fabs(term);
    }
    if ((got->above >> key & 1) == (got->scores[key] <= c->floors[row]))
        return error_set(err, ERR_NUMERIC, "key %d is on the wrong side of the floor", key);
    return fabs(got->scores[key] - want) <= magnitude * (MOST_HEADS + 2) * 0x1p-24 ||
           error_set(err, ERR_NUMERIC, "%d heads of %d steps: key %d scores %g, not %g", b->n_heads,
                     b->n_steps, key, got->scores[key], want);
}

static void draw_case(struct index_case *c, const struct index_block *b, struct random *random)
{
    const int width = b->n_steps * 2 * INDEX_PAIRS;
    struct key_tile tile = {.n_rows = TILE_KEYS, .type = DTYPE_I16};
    for (int key = 0; key < TILE_KEYS; key++) {
        c->key_scales[key] = draw_run(c->keys[key], width, key == 0, random);
        tile.rows[key] = c->keys[key];
    }
    vector_scalar.pack_pairs(c->panels, &tile, width, width / 2);
    for (int i = 0; i < N_ROWS * b->n_heads; i++) {
        const int head = i % b->n_heads;
        c->weights[i] = random_signed(random) * draw_run(c->queries[i], width, i == 0, random);
        index_place_query(c->placed + (size_t)(i - head) * width, c->queries[i], (size_t)head,
                          (size_t)b->n_heads, (size_t)b->n_steps);
    }
    c->floors[1] = b->n_heads % 2 ? NAN : 0.5F; /* the other is 0, which some scores equal */
}

bool check_index(const struct index_kernel *kernel, uint64_t seed, struct error *err)
{
    struct random random = {seed};
    struct index_case *c = xcalloc(1, sizeof *c);
    bool ok = true;
    for (int n_heads = 1; ok && n_heads <= MOST_HEADS; n_heads++) {
        const struct index_block b = {c->placed,
                                      c->weights,
                                      c->floors,
                                      c->panels,
                                      c->key_scales,
                                      N_ROWS,
                                      n_heads,
                                      1 + n_heads % MOST_STEPS,
                                      c};
        draw_case(c, &b, &random);
        struct index_scores rows[N_ROWS];
        kernel->score(rows, &b);
        for (int i = 0; ok && i < N_ROWS * TILE_KEYS; i++)
            ok = check_key(c, &b, i / TILE_KEYS, i % TILE_KEYS, &rows[i / TILE_KEYS], err);
    }
    free(c);
    return ok;
}
