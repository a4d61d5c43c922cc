/* A vision tower and its projector: from a picture's patches to rows of the text model's input.
 *
 * Encoding is cut into stages. In a stage, a row reads only what earlier stages wrote, so its rows can be
 * done in any tiles, beside any other picture's, with the same bits. That is what lets encoding pause.
 *
 *     embed -> (keys -> mix) for each block -> project
 *
 * Between stages a picture lives in pages, as a sequence does: one row for each patch, in raster order. */
#pragma once

#include "backend/ops.h"

enum vision_family { VISION_KIMI, VISION_IDEFICS3 };

struct vision_norm {
    const struct weight *gain, *bias; /* a bias makes it a LayerNorm */
};

struct vision_block {
    struct vision_norm attention_norm, mlp_norm;
    struct projection q, k, v, out, up, down;
};

struct vision {
    enum vision_family family;
    int patch_side; /* in pixels */
    int merge_side; /* in patches: a square of them makes one token */
    int pad_id;     /* stands in a prompt for each of those tokens */
    int n_blocks, width, inner_width, n_heads, head_width, feature_width;
    int table_rows, table_columns; /* of the learned positions, which are stretched over each picture */
    float eps, projector_eps;
    float *rotary_frequencies; /* optional */

    struct projection patch;
    const struct weight *positions, *frequencies;
    struct vision_block *blocks;
    struct vision_norm final_norm;
    struct projection hidden, output; /* the projector; the first is optional, */
    const struct weight *output_gain; /* as is this */

    /* Whoever runs the model allocates these pages. */
    struct tensor stream, keys, values; /* for patches */
    struct tensor features;             /* for tokens */
};

static inline int vision_patch_width(const struct vision *v)
{
    return 3 * v->patch_side * v->patch_side;
}

/* The patches in a token. */
static inline int vision_merged(const struct vision *v)
{
    return v->merge_side * v->merge_side;
}

enum stage_kind { STAGE_EMBED, STAGE_KEYS, STAGE_MIX, STAGE_PROJECT };

static inline int vision_stages(const struct vision *v)
{
    return 2 * v->n_blocks + 2;
}

enum stage_kind vision_stage_kind(const struct vision *v, int stage);

/* The arithmetic for one patch of a picture. */
double vision_patch_flops(const struct vision *v, int stage, int n_patches);

/* The four learned positions around a patch, and their weights. */
enum { POSITION_TAPS = 4 };
void vision_position_taps(const struct vision *v, int patch_rows, int patch_columns, int patch,
                          int32_t ids[POSITION_TAPS], float weights[POSITION_TAPS]);

/* Tiles of some pictures, all at one stage. The last stage's batch counts tokens and names pages of features,
 * while `places` still has a row for each patch, token by token. */
struct vision_batch {
    struct batch batch;
    struct tensor lengths;     /* I32: each picture's patches */
    struct tensor places;      /* I32: each patch's row in the stream */
    struct tensor coordinates; /* I32: its column and row in the picture */
    struct tensor patches;     /* these three for the first stage only */
    struct tensor tap_ids, tap_weights;
};

void vision_run(struct stream *s, const struct vision *v, int stage, const struct vision_batch *b);
