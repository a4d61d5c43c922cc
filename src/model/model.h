/* A language model of any family: its sizes, its tables, and its forward pass.
 *
 * Opening reads the config and checks the checkpoint, but no weight. weights_load then gives the weights to
 * a back end. That may be repeated, and the forward pass belongs to the latest one. */
#pragma once

#include "backend/ops.h"
#include "base/buffer.h"
#include "base/json.h"
#include "model/vision/vision.h"
#include "model/weights.h"

enum cache_kind {
    CACHE_PAGED, /* a row for each token */
    CACHE_STATE, /* one f32 row for the whole sequence */
};

/* One part of what a sequence remembers. */
struct cache_part {
    enum cache_kind kind;
    int layer, width;
    struct tensor *tensor; /* whoever runs the model allocates it */
};

/* Where a sublayer reads the residual stream. */
struct residual_site {
    const struct weight *gain;
    const struct weight *query; /* only with attention residuals */
};

struct model {
    const struct family *family;
    const struct tower *tower; /* optional */
    int vocab_size, width, n_layers, context_tokens;
    int block_layers; /* between two bankings of the residual stream; 0 for an ordinary stream */
    float eps;
    bool tied;
    struct id_list stop_ids;
    double advised_temperature, advised_top_p; /* by the family's makers; 0 if they give no advice */

    uint64_t config_checksum;             /* however the file was laid out */
    const char *stack_scope, *head_scope; /* begin the names of the tensors */
    struct checkpoint *checkpoint;
    struct weight_table weights;
    struct cache_part *cache;
    size_t n_cache_parts, cache_capacity;

    struct vision *vision; /* NULL if it reads no images, */
    const char *no_vision; /* for this reason */

    const struct weight *embedding, *head;
    struct residual_site output;
    struct layer_sites {
        struct residual_site attention, feed_forward;
    } * sites;
};

struct model_options {
    bool random_weights; /* nothing but config.json is read */
    bool with_images;
    bool quantized; /* so a tied head cannot share the embedding's values */
};

struct model *model_open(const char *folder, struct model_options options, struct error *err);
void model_close(struct model *m);

/* Adds the `eos_token_id` of a config, or of a generation config. */
void model_read_stop_ids(struct model *m, const struct json_fields *config);

/* All that passes from one layer to the next. */
struct carry {
    struct tensor sum;
    struct tensor bank; /* [rows, blocks * width] */
};

/* The three stages of a step. They leave their results in scratch tensors, which the caller releases. An id
 * below zero stands for row -1 - id of the tower's features. */
struct carry model_embed(struct stream *s, const struct model *m, struct tensor ids);

/* Runs layers [first, end). After the model's last layer, the carry holds only the batch's output rows. */
void model_layers(struct stream *s, const struct model *m, const struct batch *batch, struct carry *carry,
                  int first, int end);

struct tensor model_logits(struct stream *s, const struct model *m, const struct carry *carry);

/* All three stages, on one rank. Returns the logits of the batch's output rows. */
struct tensor model_forward(struct stream *s, const struct model *m, const struct batch *batch,
                            struct tensor ids);
