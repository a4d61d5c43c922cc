/* The tower of Kimi K3 and K3.1: RMS norms, no biases, and rotary positions in two dimensions. */
#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "model/family.h"
#include "model/vision/towers.h"

enum { ROTARY_BASE = 10000 };

static void refuse_variants(const struct json_fields *config)
{
    static const char *const choices[][2] = {
        {"norm_type", "rmsnorm"},
        {"mlp_type", "mlp2"},
        {"activation_func", "gelu_pytorch_tanh"},
        {"merge_type", "sd2_tpool"},
        {"pos_emb_type", "divided_fixed"},
        {"pos_emb_interpolation_mode", "bilinear"},
        {"mm_projector_type", "patchmergerv2"},
        {"projector_hidden_act", "gelu"},
    };
    static const char *const biases[] = {"attn_bias", "linear_bias", "patch_embed_proj_bias"};
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        json_field_choice(config, choices[i][0], 0, (const char *const[]){choices[i][1], NULL});
    for (size_t i = 0; i < COUNT_OF(biases); i++)
        if (json_field_bool(config, biases[i], false))
            json_field_fail(config, biases[i], "is true, but cairn runs this tower only without biases");
}

static int read_merge_side(const struct json_fields *config)
{
    const json_t *sides = json_field_array(config, "merge_kernel_size");
    const double side = sides ? json_number_value(json_array_get(sides, 0)) : 2;
    if (side >= 1 && side <= MAX_MERGE_SIDE && side == floor(side) &&
        (!sides || (json_array_size(sides) == 2 && json_number_value(json_array_get(sides, 1)) == side)))
        return (int)side;
    json_field_fail(config, "merge_kernel_size", "must be two equal integers from 1 to %d", MAX_MERGE_SIDE);
    return 1;
}

static void read_config(struct vision *v, const struct json_fields *top)
{
    const struct json_fields config = json_field_object(top, "vision_config");
    refuse_variants(&config);
    v->family = VISION_KIMI;
    v->pad_id = (int)json_field_int(top, "media_placeholder_token_id", 163605, 0, INT32_MAX);
    v->patch_side = config_size(&config, "patch_size", 14, MAX_PATCH_SIDE);
    v->merge_side = read_merge_side(&config);
    v->n_blocks = config_size(&config, "vt_num_hidden_layers", REQUIRED, MAX_LAYERS);
    v->width = config_size(&config, "vt_hidden_size", REQUIRED, MAX_TOWER_WIDTH);
    v->inner_width = config_size(&config, "vt_intermediate_size", REQUIRED, MAX_WIDTH);
    v->n_heads = config_size(&config, "vt_num_attention_heads", REQUIRED, MAX_HEADS);
    v->table_rows = config_size(&config, "init_pos_emb_height", 64, MAX_TABLE_SIDE);
    v->table_columns = config_size(&config, "init_pos_emb_width", 64, MAX_TABLE_SIDE);
    v->eps = FLT_EPSILON; /* the reference names none, and this is PyTorch's default */
    v->projector_eps = (float)json_field_number(&config, "projector_ln_eps", 1e-5, 0, 1);

    const int heads_width = config_size(&config, "qkv_hidden_size", v->width, MAX_TOWER_WIDTH);
    v->head_width = heads_width / v->n_heads;
    if (heads_width % (4 * v->n_heads))
        json_field_fail(&config, "qkv_hidden_size", "must be a multiple of 4 times vt_num_attention_heads");
    /* Pairs take the column and the row in turn, so each frequency comes twice. */
    v->rotary_frequencies = xcalloc((size_t)v->head_width / 2, sizeof(float));
    for (int pair = 0; pair < v->head_width / 2; pair++)
        v->rotary_frequencies[pair] = (float)pow(ROTARY_BASE, -2.0 * (pair - pair % 2) / v->head_width);
}

static void describe_block(const struct vision *v, struct weight_table *t, struct vision_block *w)
{
    const int heads_width = v->n_heads * v->head_width;
    const struct weight **thirds[] = {&w->q.matrix, &w->k.matrix, &w->v.matrix};
    weights_add_gain(t, &w->attention_norm.gain, "norm0", v->width);
    for (int i = 0; i < 3; i++)
        weights_add(t, (struct weight_spec){thirds[i], "wqkv.weight", heads_width, v->width, WEIGHT_MATRIX,
                                            .transform = i < 2 ? PAIRS_PARTED : AS_STORED,
                                            .pair_run = v->head_width, .n_heads = 1,
                                            .head_rows = 3 * heads_width, .first_row = i * heads_width});
    weights_add_projection(t, &w->out, "wo", v->width, heads_width, false);
    weights_add_gain(t, &w->mlp_norm.gain, "norm1", v->width);
    weights_add_projection(t, &w->up, "mlp.fc0", v->inner_width, v->width, false);
    weights_add_projection(t, &w->down, "mlp.fc1", v->width, v->inner_width, false);
}

static void describe(struct vision *v, struct weight_table *t)
{
    weights_scope(t, "vision_tower.");
    weights_add_matrix(t, &v->patch.matrix, "patch_embed.proj", v->width, vision_patch_width(v),
                       WEIGHT_PRECISE);
    weights_add_matrix(t, &v->positions, "patch_embed.pos_emb", v->table_rows * v->table_columns, v->width,
                       WEIGHT_TABLE);
    weights_add(t, (struct weight_spec){&v->frequencies, "rope", 1, v->head_width / 2, WEIGHT_VECTOR,
                                        .transform = GIVEN, .given = v->rotary_frequencies});
    weights_add_gain(t, &v->final_norm.gain, "encoder.final_layernorm", v->width);
    for (int block = 0; block < v->n_blocks; block++) {
        weights_scope(t, "vision_tower.encoder.blocks.%d.", block);
        describe_block(v, t, &v->blocks[block]);
    }
    const int merged_width = vision_merged(v) * v->width;
    weights_scope(t, "mm_projector.");
    weights_add_matrix(t, &v->hidden.matrix, "proj.0", merged_width, merged_width, WEIGHT_SENSITIVE);
    weights_add_matrix(t, &v->output.matrix, "proj.2", v->feature_width, merged_width, WEIGHT_SENSITIVE);
    weights_add_gain(t, &v->output_gain, "post_norm", v->feature_width);
}

const struct tower kimi_tower = {"vision_tower.patch_embed.proj.weight", read_config, describe};
