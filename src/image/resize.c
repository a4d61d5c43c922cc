#include "image/resize.h"

#include <assert.h>
#include <math.h>

#include "base/alloc.h"

enum {
    WEIGHT_BITS = 22, /* leaves room in 32 for a byte, a sign and overshoot */
    HALF = 1 << (WEIGHT_BITS - 1),
};

/* The order of the operations in these curves, and in weigh_pixel, decides the last bit of a weight. */
static double bicubic(double x)
{
    x = fabs(x);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x)
{
    return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct filter {
    double (*curve)(double);
    double radius;
} filters[] = {[FILTER_BICUBIC] = {bicubic, 2}, [FILTER_LANCZOS] = {lanczos, 3}};

/* The run of old pixels, along one axis, that one new pixel is mixed from. */
struct taps {
    int32_t first, count;
    int32_t weights[];
};

/* The taps of each new pixel on an axis. */
struct axis {
    int from, to;
    const struct filter *filter;
    char *taps;
};

/* When shrinking, the curve is widened so that every old pixel counts. */
static double widening(const struct axis *a)
{
    return fmax(1, (double)a->from / a->to);
}

static size_t taps_bytes(const struct axis *a)
{
    const size_t most = 2 * (size_t)ceil(a->filter->radius * widening(a)) + 1;
    return sizeof(struct taps) + most * sizeof(int32_t);
}

static struct taps *taps_of(const struct axis *a, int pixel)
{
    return (struct taps *)(a->taps + pixel * taps_bytes(a));
}

static void weigh_pixel(const struct axis *a, int pixel)
{
    const double centre = (pixel + 0.5) * ((double)a->from / a->to);
    const double radius = a->filter->radius * widening(a), narrowing = 1 / widening(a);
    struct taps *t = taps_of(a, pixel);
    t->first = MAX(0, (int)(centre - radius + 0.5));
    t->count = MIN(a->from, (int)(centre + radius + 0.5)) - t->first;
    double sum = 0;
    for (int j = 0; j < t->count; j++)
        sum += a->filter->curve((t->first + j - centre + 0.5) * narrowing);
    for (int j = 0; j < t->count; j++) {
        const double weight = a->filter->curve((t->first + j - centre + 0.5) * narrowing) / sum;
        t->weights[j] = (int32_t)(weight * (1 << WEIGHT_BITS) + copysign(0.5, weight));
    }
}

static inline uint8_t to_byte(int32_t sum)
{
    return (uint8_t)MIN(255, MAX(0, sum >> WEIGHT_BITS));
}

/* Mixes `n` neighbouring bytes, whose taps lie `stride` apart. Callers give a constant `n`, so that the
 * sums stay in registers. */
enum { RUN_BYTES = 16 };
static inline __attribute__((always_inline)) void mix(const struct taps *t, const uint8_t *in, size_t stride,
                                                      int n, uint8_t *restrict out)
{
    int32_t sums[RUN_BYTES];
    for (int i = 0; i < n; i++)
        sums[i] = HALF;
    in += t->first * stride;
    for (int j = 0; j < t->count; j++, in += stride) {
        const int32_t weight = t->weights[j];
        if (n == RUN_BYTES) /* left as a loop, for the compiler to vectorise */
            for (int i = 0; i < n; i++)
                sums[i] += in[i] * weight;
        else
#pragma GCC unroll 4
            for (int i = 0; i < n; i++)
                sums[i] += in[i] * weight;
    }
    for (int i = 0; i < n; i++)
        out[i] = to_byte(sums[i]);
}

static inline __attribute__((always_inline)) void mix_row(const struct axis *a, const uint8_t *in,
                                                          int channels, uint8_t *out)
{
    const size_t step = taps_bytes(a);
    const char *taps = a->taps, *end = taps + a->to * step;
    for (; taps < end; taps += step, out += channels)
        mix((const struct taps *)taps, in, channels, channels, out);
}

static void mix_across(const struct axis *a, const struct image *from, struct image *to)
{
    for (int y = 0; y < to->height; y++) {
        const uint8_t *in = image_at(from, 0, y);
        uint8_t *out = image_at(to, 0, y);
        switch (channels_of(from->mode)) {
        case 1:
            mix_row(a, in, 1, out);
            break;
        case 2:
            mix_row(a, in, 2, out);
            break;
        case 3:
            mix_row(a, in, 3, out);
            break;
        default:
            mix_row(a, in, 4, out);
        }
    }
}

static void mix_down(const struct axis *a, const struct image *from, struct image *to)
{
    const size_t row_bytes = (size_t)to->width * channels_of(to->mode);
    for (int y = 0; y < to->height; y++) {
        const struct taps *t = taps_of(a, y);
        uint8_t *out = image_at(to, 0, y);
        size_t i = 0;
        for (; i + RUN_BYTES <= row_bytes; i += RUN_BYTES)
            mix(t, from->pixels + i, row_bytes, RUN_BYTES, out + i);
        for (; i < row_bytes; i++)
            mix(t, from->pixels + i, row_bytes, 1, out + i);
    }
}

static bool same_size(struct size a, struct size b)
{
    return a.width == b.width && a.height == b.height;
}

static struct size size_of(const struct image *image)
{
    return (struct size){image->width, image->height};
}

/* The one axis along which the sizes differ. */
static struct axis axis_between(struct size from, struct size to, struct resampling how)
{
    if (from.width != to.width)
        return (struct axis){.from = from.width, .to = to.width, .filter = &filters[how.filter]};
    return (struct axis){.from = from.height, .to = to.height, .filter = &filters[how.filter]};
}

static struct image *run_pass(const struct image *from, struct size size, struct resampling how,
                              struct error *err)
{
    struct axis a = axis_between(size_of(from), size, how);
    if (!(a.taps = calloc(a.to, taps_bytes(&a)))) {
        image_out_of_memory(err);
        return NULL;
    }
    for (int i = 0; i < a.to; i++)
        weigh_pixel(&a, i);
    struct image *to = image_new_like(from, size, err);
    if (to)
        (from->width != size.width ? mix_across : mix_down)(&a, from, to);
    free(a.taps);
    return to;
}

static uint64_t pass_bytes(struct size from, struct size to, int channels, struct resampling how)
{
    const struct axis a = axis_between(from, to, how);
    return same_size(from, to) ? 0 : sizeof(struct image) + area_of(to) * channels + a.to * taps_bytes(&a);
}

/* The size between the passes. The width changes first, unless shortening first saves enough work. */
static struct size halfway(struct size from, struct size to, struct resampling how)
{
    const int rows_lost = from.height - to.height, columns_lost = from.width - to.width;
    const bool pays = how.order == ORDER_OF_PILLOW_12 ? from.height > 100 * (int64_t)from.width
                                                      : rows_lost > 2 * columns_lost;
    const bool height_first = rows_lost > 0 && pays;
    return height_first ? (struct size){from.width, to.height} : (struct size){to.width, from.height};
}

uint64_t resize_bytes(struct size from, struct size to, int channels, struct resampling how)
{
    const struct size half = halfway(from, to, how);
    return pass_bytes(from, half, channels, how) + pass_bytes(half, to, channels, how);
}

struct image *image_resized_copy(const struct image *image, struct size to, struct resampling how,
                                 struct error *err)
{
    assert(!same_size(size_of(image), to));
    const struct size half = halfway(size_of(image), to, how);
    if (same_size(half, size_of(image)) || same_size(half, to))
        return run_pass(image, to, how, err);
    struct image *between = run_pass(image, half, how, err);
    struct image *result = between ? run_pass(between, to, how, err) : NULL;
    image_free(between);
    return result;
}

/* Positions are summed step by step: multiplying would now and then pick the neighbour. */
static struct image *nearest_copy(const struct image *from, struct size size, struct error *err)
{
    struct image *to = image_new_like(from, size, err);
    const double step_x = (double)from->width / size.width, step_y = (double)from->height / size.height;
    double old_y = step_y / 2;
    for (int y = 0; to && y < size.height; y++) {
        const uint8_t *in = image_at(from, 0, (int)old_y);
        uint8_t *out = image_at(to, 0, y);
        double old_x = step_x / 2;
        for (int x = 0; x < size.width; x++) {
            out[x] = in[(int)old_x];
            old_x += step_x;
        }
        old_y += step_y;
    }
    return to;
}

static void multiply_by_alpha(struct image *image)
{
    const int n = channels_of(image->mode);
    for (uint8_t *p = image->pixels, *end = image_at(image, 0, image->height); p < end; p += n)
        for (int c = 0; c < n - 1 && p[n - 1] != 255; c++)
            p[c] = multiply_bytes(p[c], p[n - 1]);
}

static void divide_by_alpha(struct image *image)
{
    const int n = channels_of(image->mode);
    for (uint8_t *p = image->pixels, *end = image_at(image, 0, image->height); p < end; p += n)
        for (int c = 0; c < n - 1 && p[n - 1] != 255 && p[n - 1] != 0; c++)
            p[c] = (uint8_t)MIN(255, 255 * p[c] / p[n - 1]);
}

bool image_resize(struct image **image, struct size to, struct resampling how, struct error *err)
{
    struct image *old = *image;
    if (same_size(size_of(old), to))
        return true;
    const bool has_alpha = old->mode == PIXELS_GREY_ALPHA || old->mode == PIXELS_RGBA;
    if (has_alpha)
        multiply_by_alpha(old);
    struct image *resized =
        old->mode == PIXELS_PALETTE ? nearest_copy(old, to, err) : image_resized_copy(old, to, how, err);
    if (!resized)
        return false;
    if (has_alpha)
        divide_by_alpha(resized);
    image_free(old);
    *image = resized;
    return true;
}
