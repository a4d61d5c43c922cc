/* A model's config.json, generation_config.json and image settings, through to a memory budget, which runs
 * the forward pass on the back end that only counts. */
#include <math.h>

#include "invariants.h"
#include "models.h"
#include "request/media/media.h"
#include "support/check.h"

static void check_image_settings(const struct image_settings *s)
{
    static const int sides[] = {1, 15, 1000, 10000};
    for (size_t i = 0; i < COUNT_OF(sides) * COUNT_OF(sides); i++) {
        const struct image_layout l =
            image_lay_out(s, sides[i / COUNT_OF(sides)], sides[i % COUNT_OF(sides)]);
        REQUIRE(l.n_views > 0 && l.patch_rows > 0 && l.patch_columns > 0);
        REQUIRE(l.patch_rows % s->merge_side == 0 && l.patch_columns % s->merge_side == 0);
        REQUIRE((int64_t)l.patch_rows * l.patch_columns <= image_most_patches(s));
    }
    for (int channel = 0; channel < 3; channel++)
        REQUIRE(isfinite(s->levels[channel][0]) && isfinite(s->levels[channel][255]));
}

static void check_service(const struct service *s)
{
    REQUIRE(s->budget.context_tokens > 0 && s->budget.context_tokens <= s->model->context_tokens);
    REQUIRE(s->budget.fullest.weight_bytes + s->budget.fullest.working_bytes <= s->memory_bytes);
    for (size_t i = 0; i < s->model->stop_ids.count; i++)
        REQUIRE(s->model->stop_ids.ids[i] >= 0 && s->model->stop_ids.ids[i] < s->model->vocab_size);
    if (succeeded(s->media->takes_images, &s->media->why_not))
        check_image_settings(&s->media->settings);
    fuzz_got_through = true;
}

void fuzz(const struct input *in)
{
    char *folder = folder_of_input(in);
    struct error err = {0};
    struct service *s = service_of_folder(folder, true, &err);
    if (succeeded(s, &err))
        check_service(s);
    service_close(s);
    scratch_folder_free(folder);
}
