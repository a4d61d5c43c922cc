#include "backend/ascend/call.h"

#include <math.h>

#include "backend/ascend/packing.h"
#include "base/units.h"

enum { TEMPORARY_ALIGNMENT = 512 };

static void fail(struct npu_call *c, const struct error *failure)
{
    if (c->npu && !c->npu->failure.code)
        c->npu->failure = *failure;
}

struct view take(struct npu_call *c, aclDataType type, struct shape shape)
{
    const struct view v = view_dense(c->arena + c->used_bytes, type, shape);
    c->used_bytes += ROUND_UP(view_bytes(v), TEMPORARY_ALIGNMENT);
    c->peak_bytes = MAX(c->peak_bytes, c->used_bytes);
    if (c->used_bytes > c->size_bytes) {
        struct error err;
        error_set(&err, ERR_DEVICE,
                  "an operator needs more than the %s of workspace that was planned; report this",
                  format_bytes(c->size_bytes).text);
        fail(c, &err);
    }
    return v;
}

aclDataType acl_type(enum dtype type)
{
    static const aclDataType types[] = {
        [DTYPE_F32] = ACL_FLOAT, [DTYPE_BF16] = ACL_BF16, [DTYPE_F16] = ACL_FLOAT16,
        [DTYPE_I32] = ACL_INT32, [DTYPE_U8] = ACL_UINT8,  [DTYPE_I8] = ACL_INT8};
    return types[type];
}

struct view view_of(const struct npu_call *c, struct tensor t)
{
    if (!tensor_exists(t))
        return (struct view){0};
    char *address = c->npu ? t.memory->address + t.offset_bytes : c->arena;
    struct view v = view_dense(address, acl_type(t.type), SHAPE(t.n_rows, t.width));
    v.strides[0] = (int64_t)t.stride;
    return v;
}

static void fill_masks(struct constants *k)
{
    for (int i = 0; i < KDA_CHUNK; i++) {
        for (int j = 0; j < KDA_CHUNK; j++) {
            k->identity[i][j] = i == j;
            k->lower[i][j] = j <= i;
            for (int level = 0; level < KDA_LEVELS; level++)
                k->corners[level][i][j] = i >> level & 1 && i >> level == (j >> level) + 1;
        }
    }
}

void constants_upload(struct npu *n)
{
    struct constants *k = xcalloc(1, sizeof *k);
    for (int i = 0; i < MAX_IOTA; i++)
        k->iota[i] = i;
    fill_masks(k);
    for (int byte = 0; byte < 256; byte++) {
        for (int half = 0; half < 2; half++) {
            const int nibble = byte >> 4 * half & 15;
            k->int4_pairs[byte][half] = (float)(nibble < 8 ? nibble : nibble - 16);
            k->fp4_pairs[byte][half] = (float)mxfp4_doubled(nibble) / 2;
        }
        k->powers[byte] = byte == 255 ? NAN : ldexpf(1, byte - 127);
    }
    if ((n->constants = npu_allocate(n, sizeof *k)))
        npu_upload(n, n->constants, k, sizeof *k);
    free(k);
}

struct view constant_at(const struct npu_call *c, size_t offset, aclDataType type, struct shape shape)
{
    return view_dense(c->npu ? c->npu->constants + offset : c->arena, type, shape);
}

struct view iota(struct npu_call *c, int64_t n)
{
    if (n > MAX_IOTA) {
        struct error err;
        error_set(&err, ERR_DEVICE, "the Ascend back end cannot count %lld things in one tile; lower --chunk",
                  (long long)n);
        fail(c, &err);
    }
    return constant_at(c, offsetof(struct constants, iota), ACL_INT32, SHAPE(n));
}
