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

    /* For counting a checkpoint's bytes without it. */
    bool is_published_in_f32; /* whatever the config's type */
    int n_padding;            /* values that are published beyond those used */

    /* One matrix for each expert, in tensors called NAME.EXPERT.OTHER. Their inner width must be cut. */
    int n_experts;

    /* One matrix for each head, cut from one tensor. A head owns `head_rows` rows, and this matrix begins
     * at `first_row` among them. Ranks share these by heads. */
    int n_heads, head_rows, first_row;
};

/* Which stages have a weight: that of a layer, from 0 up, or else these. */
enum weight_owner { OWNER_FIRST_STAGE = -1, OWNER_LAST_STAGE = -2, OWNER_BOTH_ENDS = -3, OWNER_TOWER = -4 };

/* What a weight is for. Only reports tell these apart. */
enum model_part {
    PART_EXPERTS,
    PART_KDA,
    PART_SHARED_EXPERTS,
    PART_ATTENTION,
    PART_LATENT,
    PART_EMBEDDING,
    PART_HEAD,
    PART_DENSE,
    PART_ROUTERS,
    PART_INDEXERS,
    PART_NORMS,
    PART_VISION,
    MODEL_PARTS
};

/* A rank's part of a weight. It has no matrices if the rank has none of it. */
struct window {
    struct share matrices, outputs, inputs;
};

struct weight_table;

struct weight_entry {
    struct weight_spec spec; /* its names are whole, and owned */
    struct weight shape;     /* of the whole */
    int owner;
    enum model_part part;
    uint64_t seed;
    struct window held;
    bool is_streamed; /* in the next load */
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
    enum model_part part;                /* likewise */
    const struct checkpoint *checkpoint; /* NULL for random weights */
    enum dtype random_type;
    bool random_experts_are_mxfp4;
    _Atomic uint64_t read_bytes; /* while loading */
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

/* Of the whole model, whatever this rank has of it. It reads small tensors whole, and samples of the others.
 */
bool weights_checksum(const struct weight_table *t, uint64_t *sum, struct error *err);

/* As a checkpoint stores it. */
uint64_t weight_source_bytes(const struct weight *w);

/* Chooses the parts that the next load gives to a back end, and returns their bytes in the checkpoint. */
uint64_t weights_select(struct weight_table *t, const struct place *place);

/* The same bytes, less those of the parts that have since been marked as streamed. */
uint64_t weights_load_bytes(const struct weight_table *t);

/* Stores each part's handle, and NULL for the other weights. The table must outlive the back end. */
bool weights_load(struct weight_table *t, struct backend *backend, struct error *err);

void weights_free(struct weight_table *t);

/* Of the part that is held. Its context is the entry. */
struct weight_source weight_entry_source(const struct weight_entry *e);

/* That source's `read`; and the same for random weights, which cannot fail. */
bool weight_entry_read(const void *entry, const struct weight_rows *rows, struct error *err);
void weight_entry_draw(const struct weight_entry *e, const struct weight_rows *rows);

/* A weight is stored as planes, each a plain matrix of bytes: its values, and for MXFP4 its scales. */
static inline int weight_planes(const struct weight_entry *e)
{
    return e->shape.type == DTYPE_U8 ? 2 : 1;
}

/* `matrix` counts among those of the whole weight. */
static inline const struct stored_tensor *weight_stored_plane(const struct weight_entry *e, int matrix,
                                                              int plane)
{
    const struct stored_parts *parts = &e->stored[e->spec.n_experts ? matrix : 0];
    return plane ? parts->extra : parts->values;
}

/* Of so many inputs of one row. */
static inline size_t weight_plane_bytes(const struct weight_entry *e, int plane, int n_inputs)
{
    const size_t n = (size_t)n_inputs;
    return e->shape.type != DTYPE_U8 ? n * dtype_bytes(e->shape.type) : plane ? n / MXFP4_RUN : n / 2;
}

/* Where a row of a matrix lies among the stored ones, unless it is transposed. */
static inline size_t weight_stored_row(const struct weight_spec *spec, size_t row)
{
    const size_t run = (size_t)spec->pair_run;
    return spec->transform == PAIRS_PARTED ? row / run * run + row % (run / 2) * 2 + row % run / (run / 2)
                                           : row;
}
