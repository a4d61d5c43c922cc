#include "gateway/rollout/settings.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "gateway/part.h"

#define AT(member) offsetof(struct rollout_settings, member)
#define YEAR_S 31536000

static const struct number {
    const char *key;
    size_t offset;
    double fallback, min, max;
} numbers[] = {
    {"step_time", AT(step_s), 60, 0, YEAR_S},
    {"step_requests", AT(step_requests), 50, 1, 1e9},
    {"step_timeout", AT(step_timeout_s), 0, 0, YEAR_S},
    {"ready_timeout", AT(ready_timeout_s), 3600, 0.1, YEAR_S},
    {"patience", AT(patience_s), 30, 0, YEAR_S},
    {"move_after", AT(move_after_s), 300, 0, YEAR_S},
    {"risk", AT(risk), 0.01, 1e-9, 0.5},
    {"max_extra_errors", AT(limits[MEASURE_ERRORS]), 0.02, 1e-4, 0.6},
    {"max_first_token_ratio", AT(limits[MEASURE_FIRST_TOKEN]), 1.25, 1.01, 1000},
    {"max_token_time_ratio", AT(limits[MEASURE_TOKEN_TIME]), 1.25, 1.01, 1000},
    {"max_memory_ratio", AT(limits[MEASURE_MEMORY]), 1.2, 1.01, 1000},
    {"verify_tolerance", AT(verify_tolerance), 0, 0, 100},
};

static double *place_of(struct rollout_settings *s, const struct number *n)
{
    return (double *)((char *)s + n->offset);
}

struct rollout_settings rollout_settings_default(void)
{
    struct rollout_settings s = {.steps = {10, 25, 50}, .n_steps = 3};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *place_of(&s, &numbers[i]) = numbers[i].fallback;
    return s;
}

static void refuse_unknown(const struct json_fields *f, const char *const *other_keys)
{
    const char *keys[32] = {"steps", "verify"};
    size_t n = 2;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        keys[n++] = numbers[i].key;
    for (; *other_keys; other_keys++) {
        assert(n + 1 < COUNT_OF(keys));
        keys[n++] = *other_keys;
    }
    config_refuse_unknown(f, keys);
}

/* A last step of 100 is the promotion, which follows in any case. */
static void read_steps(struct rollout_settings *s, const struct json_fields *f)
{
    const json_t *steps = json_field_array(f, "steps");
    if (!steps)
        return;
    size_t n = json_array_size(steps);
    n -= n > 0 && json_number_value(json_array_get(steps, n - 1)) == 100;
    bool is_sound = n >= 1 && n <= MAX_ROLLOUT_STEPS;
    for (size_t i = 0; is_sound && i < n; i++) {
        s->steps[i] = json_number_value(json_array_get(steps, i));
        is_sound = s->steps[i] > (i ? s->steps[i - 1] : 0) && s->steps[i] < 100;
    }
    if (is_sound)
        s->n_steps = (int)n;
    else
        json_field_fail(f, "steps",
                        "must be 1 to %d rising percentages between 0 and 100, such as [10, 25, 50]",
                        MAX_ROLLOUT_STEPS);
}

static void read_recording(struct rollout_settings *s, const struct json_fields *f)
{
    const char *path = json_field_string(f, "verify", NULL);
    if (!path)
        return;
    if (strlen(path) >= sizeof s->recording || !json_is_text(json_member(f->object, "verify"), path))
        json_field_fail(f, "verify", "must be a path of under %zu bytes", sizeof s->recording);
    else
        snprintf(s->recording, sizeof s->recording, "%s", path);
}

void rollout_settings_read(struct rollout_settings *s, const struct json_fields *f,
                           const char *const *other_keys)
{
    refuse_unknown(f, other_keys);
    read_steps(s, f);
    read_recording(s, f);
    for (const struct number *n = numbers; n < numbers + COUNT_OF(numbers); n++)
        *place_of(s, n) = json_field_number(f, n->key, *place_of(s, n), n->min, n->max);
    if (s->step_timeout_s > 0 && s->step_timeout_s <= s->step_s)
        json_field_fail(f, "step_timeout", "must be 0 for none, or longer than step_time, which is %g",
                        s->step_s);
}

void version_field(const struct json_fields *f, const char *key, char version[VERSION_BYTES])
{
    const char *name = config_read_version(f, key);
    if (name)
        snprintf(version, VERSION_BYTES, "%s", name);
}

json_t *rollout_settings_json(const struct rollout_settings *s)
{
    struct rollout_settings copy = *s;
    json_t *steps = json_array(), *object = json_pack("{s:o, s:s}", "steps", steps, "verify", s->recording);
    for (int i = 0; i < s->n_steps; i++)
        json_array_append_new(steps, json_real(s->steps[i]));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        json_object_set_new(object, numbers[i].key, json_real(*place_of(&copy, &numbers[i])));
    return object;
}
