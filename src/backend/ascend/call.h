/* What the Ascend operators share.
 *
 * Each is one function, which takes its temporaries from the stream's workspace as a stack. The vendor's
 * operators get what is left above them. The same function runs to measure: then it has shapes and no
 * addresses, launches nothing, and takes each loop only once. So a loop's first turn must be its largest. */
#pragma once

#include "backend/ascend/npu.h"
#include "base/alloc.h"

/* Work that grows with the context, or with the weights, is cut so that its temporaries are about this size.
 */
enum { TILE_BYTES = 32 << 20 };

struct npu_call {
    const struct ascend_device *device;
    struct npu *npu; /* NULL while measuring */
    unsigned fusions;
    char *arena;
    size_t used_bytes, peak_bytes, size_bytes;
};

typedef void npu_operator(struct npu_call *c, const void *op);

npu_operator npu_op_upload, npu_op_download, npu_op_copy, npu_op_all_reduce, npu_op_all_gather,
    npu_op_all_to_all, npu_op_send, npu_op_receive, npu_op_embed, npu_op_gelu, npu_op_add,
    npu_op_sigmoid_gate, npu_op_norm, npu_op_residual_mix, npu_op_linear, npu_op_gated_linear,
    npu_op_head_linear, npu_op_short_conv, npu_op_kda, npu_op_rope_angles, npu_op_rope, npu_op_cache_write,
    npu_op_index_topk, npu_op_index_candidates, npu_op_merge_candidates, npu_op_attention,
    npu_op_partial_attention, npu_op_merge_attention, npu_op_route, npu_op_experts;

static inline bool fuses(const struct npu_call *c, enum fusion f)
{
    return c->fusions >> f & 1;
}

static inline bool is_chip(const struct npu_call *c, unsigned chips)
{
    return c->device->facts.chip & chips;
}

/* The condition of a loop over tiles. It also frees the temporaries of the last turn. */
static inline bool next_turn(struct npu_call *c, size_t mark, int64_t at, int64_t end)
{
    c->used_bytes = mark;
    return at < end && (c->npu ? !c->npu->failure.code : at == 0);
}

/* Runs its body with `at` and `n` for each tile of so many things. */
/* NOLINTBEGIN(bugprone-macro-parentheses): those two are declared here */
#define FOR_TILES(c, at, n, total, tile)                              \
    for (int64_t at = 0, n = 0, at##_mark = (int64_t)(c)->used_bytes; \
         next_turn(c, (size_t)at##_mark, at, total) && ((n) = MIN(tile, (total) - (at))); (at) += (n))
/* NOLINTEND(bugprone-macro-parentheses) */

/* How many things of this many f32 values make a tile. */
static inline int64_t per_tile(int64_t n_values)
{
    return MAX(1, TILE_BYTES / (int64_t)sizeof(float) / MAX(1, n_values));
}

struct view take(struct npu_call *c, aclDataType type, struct shape shape);

#define F32(c, ...) take(c, ACL_FLOAT, SHAPE(__VA_ARGS__))
#define BF16(c, ...) take(c, ACL_BF16, SHAPE(__VA_ARGS__))
#define I32(c, ...) take(c, ACL_INT32, SHAPE(__VA_ARGS__))

static inline struct view take_like(struct npu_call *c, struct view v, aclDataType type)
{
    return take(c, type, view_shape(v));
}

aclDataType acl_type(enum dtype type);

/* For any tensor but pages; see pages.h. */
struct view view_of(const struct npu_call *c, struct tensor t);

enum { MAX_IOTA = 1 << 16, KDA_CHUNK = 16, KDA_LEVELS = 4 };

/* Uploaded once. */
struct constants {
    int32_t iota[MAX_IOTA];
    float identity[KDA_CHUNK][KDA_CHUNK], lower[KDA_CHUNK][KDA_CHUNK]; /* the second includes the diagonal */
    float corners[KDA_LEVELS][KDA_CHUNK][KDA_CHUNK]; /* the lower left quarter of each block of 2 << level */
    float int4_pairs[256][2], fp4_pairs[256][2];     /* the two values of a byte */
    float powers[256];                               /* the value of an E8M0 scale */
};

void constants_upload(struct npu *n);
struct view constant_at(const struct npu_call *c, size_t offset, aclDataType type, struct shape shape);

#define CONSTANT(c, member, ...) \
    constant_at(c, offsetof(struct constants, member), ACL_FLOAT, SHAPE(__VA_ARGS__))

#define ZERO(c, ...) CONSTANT(c, identity[0][1], __VA_ARGS__) /* one value, so each dimension must be 1 */
/* I32 [n]: 0, 1, 2 and so on. */
struct view iota(struct npu_call *c, int64_t n);
