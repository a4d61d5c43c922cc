/* The tower of Idefics3 and SmolVLM: SigLIP, with LayerNorms and biases, and one matrix for a projector. */
#include "model/family.h"
#include "model/vision/towers.h"

static void read_config(struct vision *v, const struct json_fields *top)
{
    const struct json_fields config = json_field_object(top, "vision_config");
    json_field_choice(&config, "hidden_act", 0, (const char *const[]){"gelu_pytorch_tanh", NULL});
    json_field_int(&config, "num_channels", 3, 3, 3);
    v->family = VISION_IDEFICS3;
    v->pad_id = (int)json_field_int(top, "image_token_id", 128257, 0, INT32_MAX);
    v->patch_side = config_size(&config, "patch_size", 32, MAX_PATCH_SIDE);
    v->merge_side = config_size(top, "scale_factor", 2, MAX_MERGE_SIDE);
    v->n_blocks = config_size(&config, "num_hidden_layers", 12, MAX_LAYERS);
    v->width = config_size(&config, "hidden_size", 1152, MAX_TOWER_WIDTH);
    v->inner_width = config_size(&config, "intermediate_size", 3072, MAX_WIDTH);
    v->n_heads = config_size(&config, "num_attention_heads", 16, MAX_HEADS);
    v->head_width = v->width / v->n_heads;
    v->eps = (float)json_field_number(&config, "layer_norm_eps", 1e-6, 0, 1);
    v->table_rows = v->table_columns =
        config_size(&config, "image_size", 224, MAX_TABLE_SIDE * v->patch_side) / v->patch_side;
    if (v->width % v->n_heads)
        json_field_fail(&config, "num_attention_heads", "must divide hidden_size");
    if (v->table_rows == 0)
        json_field_fail(&config, "image_size", "must be at least patch_size");
}

static void describe_norm(const struct vision *v, struct weight_table *t, struct vision_norm *norm,
                          const char *name)
{
    weights_add_gain(t, &norm->gain, name, v->width);
    weights_add_bias(t, &norm->bias, name, v->width);
}

static void describe_block(const struct vision *v, struct weight_table *t, struct vision_block *w)
{
    describe_norm(v, t, &w->attention_norm, "layer_norm1");
    weights_add_projection(t, &w->q, "self_attn.q_proj", v->width, v->width, true);
    weights_add_projection(t, &w->k, "self_attn.k_proj", v->width, v->width, true);
    weights_add_projection(t, &w->v, "self_attn.v_proj", v->width, v->width, true);
    weights_add_projection(t, &w->out, "self_attn.out_proj", v->width, v->width, true);
    describe_norm(v, t, &w->mlp_norm, "layer_norm2");
    weights_add_projection(t, &w->up, "mlp.fc1", v->inner_width, v->width, true);
    weights_add_projection(t, &w->down, "mlp.fc2", v->width, v->inner_width, true);
}

static void describe(struct vision *v, struct weight_table *t)
{
    weights_scope(t, "model.vision_model.");
    weights_add_matrix(t, &v->patch.matrix, "embeddings.patch_embedding", v->width, vision_patch_width(v),
                       WEIGHT_PRECISE);
    weights_add_bias(t, &v->patch.bias, "embeddings.patch_embedding", v->width);
    weights_add_matrix(t, &v->positions, "embeddings.position_embedding", v->table_rows * v->table_columns,
                       v->width, WEIGHT_TABLE);
    describe_norm(v, t, &v->final_norm, "post_layernorm");
    for (int block = 0; block < v->n_blocks; block++) {
        weights_scope(t, "model.vision_model.encoder.layers.%d.", block);
        describe_block(v, t, &v->blocks[block]);
    }
    weights_scope(t, "model.connector.");
    weights_add_matrix(t, &v->output.matrix, "modality_projection.proj", v->feature_width,
                       vision_merged(v) * v->width, WEIGHT_SENSITIVE);
}

const struct tower idefics3_tower = {"model.vision_model.embeddings.patch_embedding.weight", read_config,
                                     describe};
