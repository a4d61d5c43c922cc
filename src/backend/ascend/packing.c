#include "backend/ascend/packing.h"

#include <math.h>

#include "base/alloc.h"

enum { GROUPED_MULTIPLE = 64, MOST_GROUPS = 1024, LONGEST_GROUPED = 32767 };

/* The three matrices of an expert have the same two sizes, so all of them pass or none. */
static bool can_be_grouped(const struct weight *w, unsigned fusions)
{
    return w->is_experts && fusions >> FUSE_GROUPED & 1 && w->count <= MOST_GROUPS &&
           w->n_inputs % GROUPED_MULTIPLE == 0 && w->n_outputs % GROUPED_MULTIPLE == 0 &&
           MAX(w->n_inputs, w->n_outputs) <= LONGEST_GROUPED;
}

static enum weight_form form_of(const struct weight *w, struct device_options options, enum ascend_chip chip)
{
    const bool can_narrow = w->use <= WEIGHT_SENSITIVE && w->n_inputs % SCALE_INPUTS == 0;
    if (w->is_experts && options.int4_experts && can_narrow)
        return FORM_INT4;
    if (w->type == DTYPE_U8)
        return chip & CHIP_950 ? FORM_FP4 : FORM_INT8;
    if (options.quantization == QUANTIZE_NONE || !can_narrow)
        return FORM_FLOAT;
    return options.quantization == QUANTIZE_Q8 || w->use == WEIGHT_SENSITIVE ? FORM_INT8 : FORM_INT4;
}

struct packing packing_of(const struct weight *w, struct device_options options, enum ascend_chip chip,
                          unsigned fusions)
{
    const size_t n = (size_t)w->n_outputs * w->n_inputs;
    struct packing p = {form_of(w, options, chip), w->use >= WEIGHT_PRECISE ? DTYPE_F32 : w->type,
                        .is_grouped = can_be_grouped(w, fusions)};
    p.value_bytes = p.form == FORM_FLOAT ? n * dtype_bytes(p.type) : p.form == FORM_INT8 ? n : n / 2;
    p.scale_bytes = p.form == FORM_FLOAT ? 0 : n / SCALE_INPUTS * (p.form == FORM_FP4 ? 1 : 2);
    if (p.form == FORM_FLOAT || (p.form == FORM_INT8 && w->type != DTYPE_U8))
        p.is_grouped &= p.form == FORM_FLOAT && p.type == DTYPE_BF16;
    else if (p.is_grouped && p.form != FORM_INT4)
        p.form = p.form == FORM_INT8 ? FORM_INT8_HALVES : FORM_FP4_TILES;
    return p;
}

/* One row's next 32 inputs. */
struct run {
    const uint8_t *codes; /* for MXFP4, */
    uint8_t exponent;
    const char *floats; /* or else */
    enum dtype type;
};

static int code_at(struct run r, int i)
{
    return r.codes[i / 2] >> 4 * (i % 2) & 15;
}

static float half_scale(struct run r)
{
    return r.exponent == 255 ? NAN : ldexpf(1, r.exponent - 128);
}

/* Without calls or branches, since loading does this for every weight. A NaN takes the lowest level. */
static float nearest_level(float value, float lowest, float highest)
{
    const float drops_fraction = 0x1.8p23F;
    value = value > lowest ? value : lowest;
    value = value < highest ? value : highest;
    return value + drops_fraction - drops_fraction;
}

static float squared_error(const float *values, float step, int most, int8_t *levels)
{
    const float inverse = step != 0 ? 1 / step : 0;
    float sum = 0;
    for (int i = 0; i < SCALE_INPUTS; i++) {
        const float nearest = nearest_level(values[i] * inverse, (float)(-most - 1), (float)most);
        levels[i] = (int8_t)nearest;
        sum += (nearest * step - values[i]) * (nearest * step - values[i]);
    }
    return sum;
}

/* The largest value takes the lowest level, or one near it. E2M1's largest is 6, so there a step of a sixth
 * keeps most values whole. Returns the step. */
static float quantize(struct run r, int most, int8_t *levels, struct loss *loss)
{
    static const float shortfalls[] = {0, 1, 2, 0.5F};
    float values[SCALE_INPUTS];
    if (!r.codes)
        widen_to_f32(values, r.floats, r.type, SCALE_INPUTS);
    const float unit = half_scale(r);
    float extreme = 0;
    float squares = 0;
    for (int i = 0; i < SCALE_INPUTS; i++) {
        values[i] = r.codes ? (float)mxfp4_doubled(code_at(r, i)) * unit : values[i];
        extreme = fabsf(values[i]) > fabsf(extreme) || isnan(values[i]) ? values[i] : extreme;
        squares += values[i] * values[i];
    }
    float best = 0;
    float least_error = 0;
    for (size_t i = 0; i < (most == INT8_MAX ? 2 : COUNT_OF(shortfalls)); i++) {
        int8_t trial[SCALE_INPUTS];
        const float step = bf16_to_f32(f32_to_bf16(-extreme / ((float)most + 1 - shortfalls[i])));
        const float error = squared_error(values, step, most, trial);
        if (i == 0 || error < least_error) {
            memcpy(levels, trial, sizeof trial);
            best = step;
            least_error = error;
        }
    }
    *loss = (struct loss){loss->squared_error + least_error, loss->squared_weights + squares};
    return best;
}

/* The byte that holds an E2M1 code without loss. */
static uint8_t lossless_byte(enum weight_form form, int code)
{
    const int value = mxfp4_doubled(code);
    return (uint8_t)(form == FORM_INT8 ? value : (value / 2 & 15) | ((value - value / 2) & 15) << 4);
}

/* `bytes` has each code's lossless byte, and `at` counts the matrix's values before the run. Returns the
 * scale. */
static float pack_integers(enum weight_form form, const uint8_t *bytes, struct run r, uint8_t *values,
                           size_t at, struct loss *loss)
{
    if (form != FORM_INT4 && r.codes) {
        for (size_t i = 0; i < SCALE_INPUTS; i += 2) {
            values[at + i] = bytes[r.codes[i / 2] & 15];
            values[at + i + 1] = bytes[r.codes[i / 2] >> 4];
        }
        return half_scale(r);
    }
    int8_t levels[SCALE_INPUTS];
    const float step = quantize(r, form == FORM_INT4 ? 7 : INT8_MAX, levels, loss);
    if (form == FORM_INT8)
        memcpy(values + at, levels, sizeof levels);
    for (size_t i = 0; form == FORM_INT4 && i < SCALE_INPUTS; i += 2)
        values[(at + i) / 2] = (uint8_t)((levels[i] & 15) | (levels[i + 1] & 15) << 4);
    return step;
}

static void pack_tiles(const struct weight *w, struct run r, uint8_t *values, size_t row, size_t first_input)
{
    for (int i = 0; i < SCALE_INPUTS; i++) {
        const size_t nibble = (row / NZ_TILE * w->n_inputs + first_input + i) * NZ_TILE + row % NZ_TILE;
        values[nibble / 2] = (uint8_t)(row % 2 ? values[nibble / 2] | code_at(r, i) << 4 : code_at(r, i));
    }
}

struct loss pack_rows(struct packing p, const struct weight *w, const struct weight_rows *rows,
                      uint8_t *values, uint8_t *scales)
{
    const size_t n_inputs = (size_t)w->n_inputs;
    const size_t n_runs = n_inputs / SCALE_INPUTS;
    struct loss loss = {0};
    if (p.form == FORM_FLOAT) {
        uint8_t *to = values + rows->first * n_inputs * dtype_bytes(p.type);
        if (p.type == w->type)
            memcpy(to, rows->values, rows->n * n_inputs * dtype_bytes(p.type));
        else
            widen_to_f32((float *)to, rows->values, w->type, rows->n * n_inputs);
        return loss;
    }
    uint8_t bytes[16];
    for (int code = 0; code < 16; code++)
        bytes[code] = lossless_byte(p.form, code);
    for (size_t i = 0; i < rows->n * n_runs; i++) {
        const size_t row = rows->first + i / n_runs;
        const size_t at = rows->first * n_inputs + i * SCALE_INPUTS;
        const size_t scale_at = p.is_grouped ? i % n_runs * w->n_outputs + row : at / SCALE_INPUTS;
        const struct run r =
            w->type == DTYPE_U8
                ? (struct run){(uint8_t *)rows->values + i * SCALE_INPUTS / 2, .exponent = rows->scales[i]}
                : (struct run){.floats = (char *)rows->values + i * SCALE_INPUTS * dtype_bytes(w->type),
                               .type = w->type};
        if (r.codes && p.form == FORM_FP4)
            memcpy(values + at / 2, r.codes, SCALE_INPUTS / 2);
        else if (r.codes && p.form == FORM_FP4_TILES)
            pack_tiles(w, r, values, row, i % n_runs * SCALE_INPUTS);
        else
            memcpy(scales + 2 * scale_at,
                   &(uint16_t){f32_to_bf16(pack_integers(p.form, bytes, r, values, at, &loss))}, 2);
        if (p.form == FORM_FP4 || p.form == FORM_FP4_TILES)
            scales[scale_at] = r.exponent;
    }
    return loss;
}
