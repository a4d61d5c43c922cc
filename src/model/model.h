/* A language model of any family: its sizes, its tables, and its forward pass.
 *
 * Opening reads the config and checks the checkpoint, but no weight. weights_load then gives the weights to
 * a back end. That may be repeated, and the forward pass belongs to the latest one.
 *
 * A model starts whole. After model_divide and model_take_place, loading and the forward pass are those of
 * one rank. */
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

/* One part of what a sequence remembers. Its row is `n_runs` runs of `width` values, and a rank has its share
 * of each run. */
struct cache_part {
    enum cache_kind kind;
    int layer, n_runs, width;
    struct tensor *tensor; /* whoever runs the model allocates it */
    struct cut cut;
    bool is_index;        /* it holds the indexer's keys */
    struct tensor scales; /* for whoever runs the model, if `tensor` needs them */
};

/* It is empty for a rank of another stage. */
struct share cache_part_share(const struct cache_part *part, const struct place *place);

/* Where a sublayer reads the residual stream. */
struct residual_site {
    const struct weight *gain;
    const struct weight *query; /* only with attention residuals */
};

struct model_options {
    bool random_weights; /* nothing but config.json is read */
    bool with_images;
    bool quantized;          /* so a tied head cannot share the embedding's values */
    const char *config_name; /* optional: a file of the folder to read in place of config.json */
};

struct model {
    char *folder;
    struct model_options options;
    const struct family *family;
    const struct tower *tower; /* optional */
    int vocab_size, width, n_layers, context_tokens;
    int block_layers;     /* between two bankings of the residual stream; 0 for an ordinary stream */
    int n_chosen_experts; /* by each token, in a layer that has them */
    float eps;
    bool tied;
    struct id_list stop_ids;
    double advised_temperature, advised_top_p; /* by the family's makers; 0 if they give no advice */

    struct layout layout;
    struct place place;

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

struct model *model_open(const char *folder, struct model_options options, struct error *err);
void model_close(struct model *m);

/* Checks a layout, and shares out the layers unless it does. `n_ranks` is the number that it must have, or 0.
 * A refusal names the nearest layouts that work. The model then has the place of rank 0. */
bool model_divide(struct model *m, const struct layout *layout, int n_ranks, struct error *err);

/* The checks of model_divide. `ranks_noun` follows `n_ranks` in a refusal, and `err` may be NULL. */
bool model_check_layout(const struct model *m, const struct layout *layout, int n_ranks,
                        const char *ranks_noun, struct error *err);

/* Returns the bytes that this rank reads of the checkpoint. */
uint64_t model_take_place(struct model *m, int rank);

/* The logits that a rank of the last stage computes. */
struct share model_vocabulary(const struct model *m, const struct place *place);

/* Adds the `eos_token_id` of a config, or of a generation config. */
void model_read_stop_ids(struct model *m, const struct json_fields *config);

/* All that passes from one layer to the next. */
struct carry {
    struct tensor sum;
    struct tensor bank; /* [rows, blocks * width] */
};

/* The three parts of a step. They leave their results in scratch tensors, which the caller releases. An id
 * below zero stands for row -1 - id of the tower's features. */
struct carry model_embed(struct stream *s, const struct model *m, struct tensor ids);

/* Runs layers [first, end). After the model's last layer, the carry holds only the batch's output rows. */
void model_layers(struct stream *s, const struct model *m, const struct batch *batch, struct carry *carry,
                  int first, int end);

struct tensor model_logits(struct stream *s, const struct model *m, const struct carry *carry);

/* A rank's part of a step. In the last stage it returns its share of the logits of the batch's output rows;
 * before that, it passes the carry on, and returns no tensor. */
struct tensor model_forward(struct stream *s, const struct model *m, const struct batch *batch,
                            struct tensor ids);
