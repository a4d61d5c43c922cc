/* Reads what a model's own image processor would be told. A setting that would give other pixels than ours
 * is refused by name. */
#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/json.h"
#include "image/layout.h"

enum { MOST_PIXELS_A_SIDE = 1 << 14, PILLOW_LANCZOS = 1, PILLOW_BICUBIC = 3 };

/* One number, or one for each channel. */
static void read_channels(const struct json_fields *f, const char *key, double least, double out[3])
{
    const double most = 1e6; /* so that every level is a finite float */
    const json_t *value = json_member(f->object, key);
    for (size_t c = 0; c < 3; c++) {
        const json_t *item = json_array_size(value) == 3 ? json_array_get(value, c) : value;
        out[c] = 0.5;
        if (json_is_number(item) && json_number_value(item) >= least && json_number_value(item) <= most)
            out[c] = json_number_value(item);
        else if (item)
            json_field_fail(f, key, "must be three numbers from %g to %g", least, most);
    }
}

static void read_mean_and_deviation(const struct json_fields *f, double mean[3], double deviation[3])
{
    read_channels(f, "image_mean", 0, mean);
    read_channels(f, "image_std", 1e-6, deviation);
}

static void require_same(const struct json_fields *f, const char *key, int in_model)
{
    if (json_field_int(f, key, in_model, 1, INT32_MAX) != in_model)
        json_field_fail(f, key, "must be %d, as in config.json", in_model);
}

static void require_true(const struct json_fields *f, const char *key)
{
    if (!json_field_bool(f, key, true))
        json_field_fail(f, key, "is false, which is not supported");
}

static void read_chessboard(struct image_settings *s, const struct json_fields *media)
{
    const struct json_fields f = json_field_object(media, "transparent_bg_config");
    json_field_choice(media, "transparent_bg_fill_stage", 0, (const char *const[]){"after_resize", NULL});
    json_field_choice(&f, "pattern", 0, (const char *const[]){"chessboard", NULL});
    const bool white_first = json_field_bool(&f, "chessboard_square_on_top_left", true);
    s->kimi.square_side = (int)json_field_int(&f, "chessboard_square_size", 8, 1, MOST_PIXELS_A_SIDE);
    s->kimi.square_greys[!white_first] = (int)json_field_int(&f, "chessboard_white_value", 255, 0, 255);
    s->kimi.square_greys[white_first] = (int)json_field_int(&f, "chessboard_gray_value", 180, 0, 255);
}

static void read_kimi(struct image_settings *s, const struct json_fields *top)
{
    const struct json_fields f = json_field_object(top, "media_proc_cfg");
    require_same(&f, "patch_size", s->patch_side);
    require_same(&f, "merge_kernel_size", s->merge_side);
    if (json_member(f.object, "fixed_output_tokens"))
        json_field_fail(&f, "fixed_output_tokens", "is set, which is not supported");
    s->resampling = (struct resampling){FILTER_BICUBIC, ORDER_OF_PILLOW_12};
    s->kimi.patch_limit = (int)json_field_int(&f, "in_patch_limit", 65536, 1, 1 << 24);
    s->kimi.side_limit = (int)json_field_int(&f, "patch_limit_on_one_side", 512, 1, 1 << 14);
    read_chessboard(s, &f);

    double mean[3], deviation[3];
    read_mean_and_deviation(&f, mean, deviation);
    for (int c = 0; c < 3; c++)
        for (int i = 0; i < 256; i++) { /* each step is made in double and kept as a float */
            const float centred = (float)((float)(i / 255.0) - mean[c]);
            s->levels[c][i] = (float)(centred * (1 / deviation[c]));
        }
}

static int read_longest_edge(const struct json_fields *top, const char *key, int fallback)
{
    const struct json_fields f = json_field_object(top, key);
    if (f.object)
        json_field_require(&f, "longest_edge");
    return (int)json_field_int(&f, "longest_edge", fallback, 1, MOST_PIXELS_A_SIDE);
}

static void read_idefics3_levels(struct image_settings *s, const struct json_fields *f)
{
    double scale = 1, mean[3] = {0, 0, 0}, deviation[3] = {1, 1, 1};
    if (json_field_bool(f, "do_rescale", true))
        scale = json_field_number(f, "rescale_factor", 1 / 255.0, 0, 1e6);
    if (json_field_bool(f, "do_normalize", true))
        read_mean_and_deviation(f, mean, deviation);
    for (int c = 0; c < 3; c++)
        for (int i = 0; i < 256; i++)
            s->levels[c][i] = ((float)(i * scale) - (float)mean[c]) / (float)deviation[c];
}

static void read_idefics3(struct image_settings *s, const struct json_fields *f)
{
    require_true(f, "do_resize");
    require_true(f, "do_convert_rgb");
    const int64_t resample = json_field_int(f, "resample", PILLOW_LANCZOS, 0, INT32_MAX);
    if (resample != PILLOW_LANCZOS && resample != PILLOW_BICUBIC)
        json_field_fail(f, "resample", "must be 1 (Lanczos) or 3 (bicubic)");
    s->resampling.filter = resample == PILLOW_BICUBIC ? FILTER_BICUBIC : FILTER_LANCZOS;
    s->resampling.order = ORDER_OF_PILLOW_13;
    s->idefics3.splits = json_field_bool(f, "do_image_splitting", true);
    s->idefics3.longest_side = read_longest_edge(f, "size", 4 * 364);
    s->idefics3.tile_side = read_longest_edge(f, "max_image_size", 364);

    const int patches = s->idefics3.tile_side / s->patch_side; /* the tower ignores a remainder */
    if (patches == 0 || patches % s->merge_side != 0)
        json_field_fail(f, "max_image_size", "gives %d patches a side, which the model cannot merge by %d",
                        patches, s->merge_side);
    read_idefics3_levels(s, f);
}

/* Leaves *root NULL if there is no such file. */
static bool read_if_present(const char *path, json_t **root, struct error *err)
{
    return !file_is_listed(path) || (*root = json_read_object(path, err));
}

bool image_settings_read(struct image_settings *out, const char *folder, enum image_scheme scheme,
                         int patch_side, int merge_side, struct error *err)
{
    *out = (struct image_settings){.scheme = scheme, .patch_side = patch_side, .merge_side = merge_side};

    /* transformers 5 saves the settings inside the processor's, and looks there first. */
    char *path = xasprintf("%s/processor_config.json", folder);
    json_t *root = NULL;
    bool ok = read_if_present(path, &root, err);
    struct json_fields f = {.object = root, .code = ERR_UNSUPPORTED, .ok = &ok, .err = err};
    if (json_member(root, "image_processor")) {
        f = json_field_object(&f, "image_processor");
    } else if (ok) {
        json_decref(root);
        root = NULL;
        free(path);
        path = xasprintf("%s/preprocessor_config.json", folder);
        ok = read_if_present(path, &root, err);
        f.object = root;
    }
    (scheme == IMAGES_KIMI ? read_kimi : read_idefics3)(out, &f);
    if (!ok && root)
        error_prefix(err, "%s", path);
    json_decref(root);
    free(path);
    return ok;
}

uint64_t image_settings_key(const struct image_settings *s)
{
    return checksum(s, sizeof *s, 0);
}
