#include "model/llama/rope.h"

#include <math.h>

/* Dynamic scaling begins only past max_position_embeddings, where the context ends. */
enum scaling { SCALING_NONE, SCALING_DYNAMIC, SCALING_LINEAR, SCALING_LLAMA3, SCALING_YARN };
static const char *const scaling_names[] = {"default", "dynamic", "linear", "llama3", "yarn", NULL};

/* Every scaling slows some frequencies by one factor. They differ in how much of that each pair gets:
 * none while its `measure` is at `unscaled`, all from `scaled` on, and in proportion between. */
struct ramp {
    double unscaled, scaled;
};

static double ramp_share(struct ramp ramp, double measure)
{
    const double span = ramp.scaled != ramp.unscaled ? ramp.scaled - ramp.unscaled : 1e-3;
    return fmin(1, fmax(0, (measure - ramp.unscaled) / span));
}

/* YaRN measures by the index of a pair. Its limits are the pairs that turn so often in the trained context.
 */
static struct ramp yarn_ramp(const struct json_fields *f, int head_width, double theta, double trained_tokens)
{
    const double per_log = head_width / (2 * log(theta));
    struct ramp ramp = {
        per_log * log(trained_tokens / (2 * M_PI * json_field_number(f, "beta_fast", 32, 1e-6, 1e6))),
        per_log * log(trained_tokens / (2 * M_PI * json_field_number(f, "beta_slow", 1, 1e-6, 1e6)))};
    if (json_field_bool(f, "truncate", true))
        ramp = (struct ramp){floor(ramp.unscaled), ceil(ramp.scaled)};
    return (struct ramp){fmax(ramp.unscaled, 0), fmin(ramp.scaled, head_width - 1)};
}

static double yarn_gain(const struct json_fields *f, double factor)
{
    const double growth = 0.1 * log(fmax(factor, 1));
    const double over = json_field_number(f, "mscale", 0, 0, 1e6);
    const double under = json_field_number(f, "mscale_all_dim", 0, 0, 1e6);
    const double usual = over > 0 && under > 0 ? (1 + growth * over) / (1 + growth * under) : 1 + growth;
    return json_field_number(f, "attention_factor", usual, 0, 1e6);
}

void rope_read(struct rope *rope, const struct json_fields *config, int head_width, int *context_tokens)
{
    const struct json_fields f = json_field_object(
        config, json_member(config->object, "rope_scaling") ? "rope_scaling" : "rope_parameters");
    const double theta = json_field_number(
        &f, "rope_theta", json_field_number(config, "rope_theta", 10000, 1.001, 1e30), 1.001, 1e30);
    const enum scaling scaling = json_field_choice(
        &f, json_member(f.object, "rope_type") ? "rope_type" : "type", SCALING_NONE, scaling_names);
    json_field_number(config, "partial_rotary_factor", 1, 1, 1);
    json_field_number(&f, "partial_rotary_factor", 1, 1, 1);
    if (scaling == SCALING_LINEAR || scaling == SCALING_LLAMA3)
        json_field_require(&f, "factor");
    const double trained_tokens =
        config_size(&f, "original_max_position_embeddings", *context_tokens, MAX_CONTEXT);
    const double factor = json_field_number(&f, "factor", *context_tokens / trained_tokens, 1e-6, 1e9);

    struct ramp ramp = {0};
    if (scaling == SCALING_YARN)
        ramp = yarn_ramp(&f, head_width, theta, trained_tokens);
    if (scaling == SCALING_LLAMA3) /* measures by the turns in the trained context */
        ramp = (struct ramp){json_field_number(&f, "high_freq_factor", 4, 0, 1e6),
                             json_field_number(&f, "low_freq_factor", 1, 0, 1e6)};
    rope->gain = scaling == SCALING_YARN ? (float)yarn_gain(&f, factor) : 1;
    if (scaling == SCALING_YARN)
        *context_tokens = (int)fmin(MAX_CONTEXT, fmax(*context_tokens, trained_tokens * factor));

    for (int i = 0; i < head_width / 2; i++) {
        /* Rounded at each step, as in training: a far position magnifies the last bit. */
        const double frequency = 1 / powf((float)theta, (float)(2 * i) / (float)head_width);
        const double share = scaling == SCALING_LINEAR ? 1
                             : scaling == SCALING_LLAMA3
                                 ? ramp_share(ramp, trained_tokens * frequency / (2 * M_PI))
                             : scaling == SCALING_YARN ? ramp_share(ramp, i)
                                                       : 0;
        rope->frequencies[i] = (float)(frequency * (1 - share + share / factor));
    }
}
