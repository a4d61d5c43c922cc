/* Usage: encode_picture MODEL PICTURE TILE_TOKENS
 * Writes the features of a picture's first view to standard output, as f32, in exact precision. */
#include <stdio.h>

#include "backend/cpu/operators.h"
#include "base/file.h"
#include "engine/device.h"
#include "engine/runner.h"
#include "image/layout.h"

static struct error failure;

static void require(bool ok)
{
    if (!ok) {
        fprintf(stderr, "%s\n", failure.message);
        exit(1);
    }
}

static struct views *read_picture(const char *folder, const char *path, const struct vision *v,
                                  struct image_layout *layout)
{
    struct image_settings settings;
    struct image_header header;
    struct buffer file = {0};
    require(image_settings_read(&settings, folder, v->family == VISION_KIMI ? IMAGES_KIMI : IMAGES_IDEFICS3,
                                v->patch_side, v->merge_side, &failure) &&
            file_read(path, &file, &failure) && image_read_header(file.data, file.length, &header, &failure));
    *layout = image_lay_out(&settings, header.width, header.height);
    struct image *image = image_decode(file.data, file.length, &failure);
    struct views *views = image ? views_prepare(&settings, image, &failure) : NULL;
    require(views != NULL);
    buffer_free(&file);
    return views;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    struct model *m = model_open(argv[1], (struct model_options){.with_images = true}, &failure);
    require(m && m->vision);
    const struct vision *v = m->vision;
    struct image_layout layout;
    struct views *views = read_picture(argv[1], argv[2], v, &layout);
    const int n_patches = layout.patch_rows * layout.patch_columns;
    const int tile_rows = (int)strtol(argv[3], NULL, 10) * vision_merged(v);

    struct device *device =
        device_new((struct device_options){.precision = PRECISION_EXACT, .n_threads = 2}, &failure);
    const struct budget_wishes wishes = {.memory_bytes = 1ULL << 34,
                                         .context_tokens = 64,
                                         .step_tokens = tile_rows,
                                         .n_sequences = 1,
                                         .picture_patches = n_patches};
    struct budget budget;
    require(device && budget_plan(&budget, m, device, wishes, &failure));
    struct runner *runner = runner_open(m, device, &budget, NULL, &failure);
    require(runner != NULL);

    struct id_list pages = {0};
    while ((int)pages.count * PAGE_TOKENS < n_patches)
        id_list_add(&pages, (int32_t)pages.count);
    struct pass *pass = pass_new(budget.pass, v);
    for (int stage = 0; stage < vision_stages(v); stage++) {
        for (int first = 0; first < n_patches; first += tile_rows) {
            const int n = MIN(tile_rows, n_patches - first);
            pass_begin(pass, stage);
            float *patches = pass_add(
                pass, v,
                (struct pass_tile){layout.patch_rows, layout.patch_columns, first, n, &pages, &pages});
            if (stage == 0)
                views_cut(views, 0, first, n, patches);
            require(runner_encode(runner, pass, &failure));
        }
    }
    fwrite(f32_row(v->features, 0), sizeof(float) * v->feature_width, (size_t)(n_patches / vision_merged(v)),
           stdout);
    free(pass);
    id_list_free(&pages);
    views_free(views);
    runner_close(runner);
    model_close(m);
    free(device);
    return 0;
}
