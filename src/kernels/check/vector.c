/* Checks the row kernels against plain C. Each trial runs one kernel on copies of the same random arrays,
 * and the whole result array is compared, so a write past the end shows as a difference. */
#include "kernels/check/check.h"

#include <math.h>

#include "base/alloc.h"
#include "base/random.h"

enum { MAX_LENGTH = 160, N_TAPS = 4, N_TOKENS = 6, ARRAY_FLOATS = MAX_LENGTH * (MAX_LENGTH + N_TOKENS + 1) };

struct arrays {
    int n;
    enum dtype type;                        /* of a tile */
    float y[ARRAY_FLOATS];                  /* the result; starts random, like the rest */
    float a[ARRAY_FLOATS], b[ARRAY_FLOATS]; /* in -1..1 */
    float wild[MAX_LENGTH];                 /* from tiny to saturating */
    uint16_t halves[ARRAY_FLOATS];
};

static void try_dot(const struct vector_kernels *k, struct arrays *t)
{
    t->y[0] = k->dot(t->a, t->b, t->n);
}

static void try_scale(const struct vector_kernels *k, struct arrays *t)
{
    k->scale(t->y, t->a, -1.7F, t->n);
}

static void try_add_scaled(const struct vector_kernels *k, struct arrays *t)
{
    k->add_scaled(t->y, t->a, 0.3F, t->n);
}

static void try_rms_norm(const struct vector_kernels *k, struct arrays *t)
{
    k->rms_norm(t->y, t->y, t->a, 0.01F, t->n);
}

static void try_glu(const struct vector_kernels *k, struct arrays *t)
{
    k->glu(t->y, t->wild, t->a, (struct glu_caps){0, 0}, t->n);
    k->glu(t->y + MAX_LENGTH, t->wild, t->wild, (struct glu_caps){4, 25}, t->n);
}

static void try_sigmoid_gate(const struct vector_kernels *k, struct arrays *t)
{
    k->sigmoid_gate(t->y, t->wild, t->n);
}

static void try_rotate_pairs(const struct vector_kernels *k, struct arrays *t)
{
    k->rotate_pairs(t->y, t->a, t->b, t->n);
}

static void try_narrow_to_f16(const struct vector_kernels *k, struct arrays *t)
{
    k->narrow_to_f16(t->halves, t->wild, t->n);
    for (int i = 0; i <= t->n; i++)
        t->y[i] = t->halves[i];
}

static void try_convolve(const struct vector_kernels *k, struct arrays *t)
{
    const float *inputs[N_TAPS] = {t->a, t->a + 7, t->a + 300, t->a + 11};
    k->convolve(t->y, inputs, t->b, MAX_LENGTH, N_TAPS, t->n);
}

static void try_kda_decay(const struct vector_kernels *k, struct arrays *t)
{
    k->kda_decay(t->y, t->wild, t->a, 2.5F, -5, t->n);
    k->kda_decay(t->y + MAX_LENGTH, t->wild, t->a, 0.7F, 0, t->n);
}

/* One token alone, and then several. The results go before the state. */
static void try_kda_steps(const struct vector_kernels *k, struct arrays *t)
{
    float keys[N_TOKENS][MAX_LENGTH];
    struct kda_token tokens[N_TOKENS];
    for (size_t i = 0; i < N_TOKENS; i++) {
        const size_t at = 2 * i * MAX_LENGTH;
        vector_scalar.scale(keys[i], t->a + at, 1 / sqrtf((float)t->n), t->n);
        tokens[i] = (struct kda_token){t->b + at,
                                       keys[i],
                                       t->a + at + MAX_LENGTH,
                                       t->b + at + MAX_LENGTH,
                                       .beta = 0.8F,
                                       .out = t->y + i * MAX_LENGTH};
    }
    float *state = t->y + (size_t)N_TOKENS * MAX_LENGTH;
    k->kda_steps(state, tokens, 1, t->n);
    k->kda_steps(state, tokens + 1, N_TOKENS - 1, t->n);
}

/* Halves serve as any type of 16 bits or fewer. */
static struct key_tile scattered_tile(const struct arrays *t)
{
    struct key_tile tile = {.type = t->type,
                            .n_rows = t->n % 3 ? TILE_KEYS : 1 + t->n % TILE_KEYS,
                            .run_shift = t->n % 2 ? 2 : 5};
    for (int row = 0; row < tile.n_rows; row++) {
        const int at = row * 37 % TILE_KEYS * MAX_LENGTH;
        tile.rows[row] = t->type == DTYPE_F32 ? (const void *)(t->a + at) : t->halves + at;
        tile.scales[row] = t->halves + at + 1;
    }
    return tile;
}

static void try_pack_keys(const struct vector_kernels *k, struct arrays *t)
{
    const struct key_tile tile = scattered_tile(t);
    k->pack_keys(t->y, &tile, t->n);
}

static void try_pack_values(const struct vector_kernels *k, struct arrays *t)
{
    const struct key_tile tile = scattered_tile(t);
    k->pack_values(t->y, &tile, t->n);
}

static void try_pack_pairs(const struct vector_kernels *k, struct arrays *t)
{
    enum { SPARE_PAIRS = 3, MOST_LANES = TILE_KEYS * (MAX_LENGTH / 2 + SPARE_PAIRS) };
    const struct key_tile tile = scattered_tile(t);
    int32_t lanes[MOST_LANES];
    memset(lanes, 1, sizeof lanes);
    if (t->type == DTYPE_BF16 || dtype_is_scaled(t->type))
        k->pack_pairs(lanes, &tile, t->n, CEIL_DIV(t->n, 2) + SPARE_PAIRS);
    for (size_t i = 0; i < (size_t)2 * MOST_LANES; i++)
        t->y[i] = (float)((uint32_t)lanes[i / 2] >> i % 2 * 16 & 0xFFFF);
}

/* Halves serve as weights of many sizes, some of them not finite, and as codes and scales. */
static void try_pack_panel(const struct vector_kernels *k, struct arrays *t)
{
    enum {
        N_INPUTS = 2 * GROUP_INPUTS,
        LONG_INPUTS = 36 * GROUP_INPUTS,
        MOST_PAIRS = PANEL_OUTPUTS * LONG_INPUTS / 3
    };
    for (size_t i = 0; i < (size_t)PANEL_OUTPUTS * N_INPUTS; i++) {
        const float near_one = copysignf(1.5F, t->a[i]) + t->a[i] / 2;
        const size_t output = i / N_INPUTS;
        if (output % 4)
            t->halves[i] = f32_to_bf16(ldexpf(output % 4 == 1   ? t->a[i]
                                              : output % 4 == 2 ? near_one
                                                                : t->wild[i % MAX_LENGTH],
                                              t->n + 90 - 8 * (int)output));
    }
    const bool is_mxfp4 = t->n % 2;
    uint16_t panel[MOST_PAIRS] = {0};
    k->pack_panel(panel, is_mxfp4 ? PANEL_MXFP4 : PANEL_Q12,
                  &(struct panel_source){is_mxfp4 ? DTYPE_U8 : DTYPE_BF16, t->halves, (const uint8_t *)t->a,
                                         PANEL_OUTPUTS, t->n % 4 == 1 ? LONG_INPUTS : N_INPUTS, false});
    for (size_t i = 0; i < MOST_PAIRS; i++)
        t->y[i] = panel[i];
}

static void try_find_above(const struct vector_kernels *k, struct arrays *t)
{
    t->a[t->n % TILE_KEYS] = NAN;
    const uint64_t found = k->find_above(t->a, t->a[(t->n + 5) % TILE_KEYS]);
    for (int key = 0; key < TILE_KEYS; key++)
        t->y[key] = (float)(found >> key & 1);
}

static void try_softmax_tile(const struct vector_kernels *k, struct arrays *t)
{
    struct running_softmax softmax = {-INFINITY, 0};
    float *y = t->y;
    for (int tile = 0; tile < 3; tile++, y += TILE_KEYS + 2) {
        if (tile == 2)
            memcpy(y, t->wild, TILE_KEYS * sizeof *y);
        y[TILE_KEYS] = k->softmax_tile(y, MIN(t->n, TILE_KEYS), &softmax);
        y[TILE_KEYS + 1] = softmax.sum;
    }
}

static void try_index_scores(const struct vector_kernels *k, struct arrays *t)
{
    k->index_scores(t->y, t->a, t->b, t->n);
}

static const struct trial {
    const char *name;
    void (*run)(const struct vector_kernels *k, struct arrays *t);
    enum {
        PLAIN,
        SUMS,  /* its rounding error grows with the length */
        TILES, /* it is tried on tiles of every type */
    } kind;
} trials[] = {
    {"dot", try_dot, SUMS},
    {"scale", try_scale, PLAIN},
    {"add_scaled", try_add_scaled, PLAIN},
    {"rms_norm", try_rms_norm, PLAIN},
    {"glu", try_glu, PLAIN},
    {"sigmoid_gate", try_sigmoid_gate, PLAIN},
    {"rotate_pairs", try_rotate_pairs, PLAIN},
    {"narrow_to_f16", try_narrow_to_f16, PLAIN},
    {"convolve", try_convolve, PLAIN},
    {"kda_decay", try_kda_decay, PLAIN},
    {"kda_steps", try_kda_steps, SUMS},
    {"pack_keys", try_pack_keys, TILES},
    {"pack_values", try_pack_values, TILES},
    {"pack_pairs", try_pack_pairs, TILES},
    {"pack_panel", try_pack_panel, PLAIN},
    {"find_above", try_find_above, PLAIN},
    {"softmax_tile", try_softmax_tile, PLAIN},
    {"index_scores", try_index_scores, SUMS},
};

static void fill_arrays(struct arrays *t, int n, struct random *random)
{
    t->n = n;
    for (int i = 0; i < ARRAY_FLOATS; i++) {
        t->y[i] = random_signed(random);
        t->a[i] = random_signed(random);
        t->b[i] = random_signed(random);
        t->halves[i] = f32_to_f16(random_signed(random));
    }
    for (int i = 0; i < MAX_LENGTH; i++)
        t->wild[i] =
            ldexpf(random_signed(random), i % 8 ? random_below(random, 6) : random_below(random, 40) - 26);
}

static bool compare(const struct trial *trial, const struct arrays *got, const struct arrays *want,
                    struct error *err)
{
    const float tolerance = 0x1p-24F * (float)(16 + (trial->kind == SUMS ? 2 * got->n : 0));
    for (int i = 0; i < ARRAY_FLOATS; i++)
        if (!(fabsf(got->y[i] - want->y[i]) <= tolerance * (1 + fabsf(want->y[i]))))
            return error_set(err, ERR_NUMERIC, "%s of length %d: value %d is %.9g, not %.9g", trial->name,
                             got->n, i, got->y[i], want->y[i]);
    return true;
}

bool check_vector(const struct vector_kernels *kernels, uint64_t seed, struct error *err)
{
    const int lengths[] = {1, 3, 4, 15, 16, 17, 33, 64, 65, 128, 147, MAX_LENGTH};
    const enum dtype types[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16, DTYPE_I8, DTYPE_I16};
    struct random random = {seed};
    struct arrays *copies = xcalloc(3, sizeof *copies);
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(lengths); i++) {
        fill_arrays(&copies[0], lengths[i], &random);
        for (const struct trial *trial = trials; ok && trial < trials + COUNT_OF(trials); trial++) {
            for (size_t type = 0; ok && type < (trial->kind == TILES ? COUNT_OF(types) : 1); type++) {
                copies[0].type = types[type];
                copies[1] = copies[2] = copies[0];
                trial->run(kernels, &copies[1]);
                trial->run(&vector_scalar, &copies[2]);
                ok = compare(trial, &copies[1], &copies[2], err);
            }
        }
    }
    free(copies);
    return ok;
}
