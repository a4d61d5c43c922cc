/* A model's weights, described once. A family lists each one's name, shape and transform, how ranks
 * share it, and where its handle goes. Checking a checkpoint, loading it, drawing random weights, dividing
 * the model and counting memory all read that list. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "model/cuts.h"

enum transform {
    AS_STORED,
    TRANSPOSED,
    PAIRS_PARTED, /* in each run of `pair_run` rows, the even ones come first: as op_rope wants its pairs */
    TIMES_OTHER,  /* element by element, by the tensor `other` */
    EXPONENTIAL,  /* of the first values; the stored tensor may be padded */
    GIVEN,        /* computed from the config, and in no checkpoint */
};

/* Names are relative to the table's scope. Fields that do not apply are left zero. */
struct weight_spec {
    const struct weight **handle;
    const char *name;
    int n_outputs, n_inputs;
    enum weight_use use;
    enum transform transform;
    const char *other;
    const float *given;
    int pair_run;
    bool is_gain; /* random values lie around one */
    struct cut outputs, inputs;
    bool is_addend; /* of a sum over the tensor group, so only its first rank has it */

    /* One matrix for each expert, in tensors called NAME.EXPERT.OTHER. Their inner width must be cut. */
    int n_experts;

    /* One matrix for each head, cut from one tensor. A head owns `head_rows` rows, and this matrix begins
     * at `first_row` among them. Ranks share these by heads. */
    int n_heads, head_rows, first_row;
};

/* Which stages have a weight: that of a layer, from 0 up, or else these. */
enum weight_owner { OWNER_FIRST_STAGE = -1, OWNER_LAST_STAGE = -2, OWNER_BOTH_ENDS = -3, OWNER_TOWER = -4 };

/* A rank's part of a weight. It has no matrices if the rank has none of it. */
struct window {
    struct share matrices, outputs, inputs;
};

struct weight_table;

struct weight_entry {
    struct weight_spec spec; /* its names are whole, and owned */
    struct weight shape;     /* of the whole */
    int owner;
    uint64_t seed;
    struct window held, counted; /* the second for the checksum */
    struct weight_table *table;
    struct stored_parts {
        const struct stored_tensor *values, *extra; /* the extra is MXFP4's scales, or `other` */
    } * stored;                                     /* one for each expert, or just one; NULL if random */
};

struct weight_table {
    struct weight_entry *entries;
    size_t count, capacity;
    char scope[96];                      /* goes before the names that are added next */
    int owner;                           /* of those weights */
    const struct checkpoint *checkpoint; /* NULL for random weights */
    enum dtype random_type;
    bool random_experts_are_mxfp4;
    bool wants_checksum; /* of the next load */
    /* Of the values that the back end has read. Those of all ranks add up to the same under any layout. */
    _Atomic uint64_t checksum;
    _Atomic uint64_t read_bytes;
};

void weights_scope(struct weight_table *t, const char *format, ...) PRINTF_LIKE(2, 3);
void weights_add(struct weight_table *t, struct weight_spec spec);

/* The common cases. Each adds ".weight" or ".bias" to the name. */
void weights_add_matrix(struct weight_table *t, const struct weight **handle, const char *name, int n_outputs,
                        int n_inputs, enum weight_use use);
void weights_add_gain(struct weight_table *t, const struct weight **handle, const char *name, int width);
void weights_add_bias(struct weight_table *t, const struct weight **handle, const char *name, int width);
void weights_add_projection(struct weight_table *t, struct projection *p, const char *name, int n_outputs,
                            int n_inputs, bool with_bias);

/* A projection that ranks share. With its inputs cut, its result is a partial sum. */
struct linear_spec {
    struct projection *handles;
    const char *name;
    int n_outputs, n_inputs;
    struct cut outputs, inputs;
    enum weight_use use;
    bool with_bias;
};

void weights_add_linear(struct weight_table *t, struct linear_spec l);

/* Finds every tensor, and checks its shape and type, without reading any. */
bool weights_check(struct weight_table *t, struct error *err);

/* As a checkpoint stores it. */
uint64_t weight_source_bytes(const struct weight *w);

/* Chooses the parts that the next load gives to a back end, and returns their bytes in the checkpoint. */
uint64_t weights_select(struct weight_table *t, const struct place *place);

/* Stores each part's handle, and NULL for the other weights. The table must outlive the back end. */
bool weights_load(struct weight_table *t, struct backend *backend, struct error *err);

void weights_free(struct weight_table *t);

/* The `read` of a weight_source whose context is an entry. */
bool weight_entry_read(const void *entry, const struct weight_rows *rows, struct error *err);
