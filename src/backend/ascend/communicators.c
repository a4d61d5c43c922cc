#include "backend/ascend/communicators.h"

#include <string.h>

#include "backend/ascend/basic.h"
#include "base/environment.h"

enum { MAX_COMMUNICATORS = 5 };

struct communicators {
    struct communicator {
        struct rank_group group;
        HcclComm handle;
    } list[MAX_COMMUNICATORS];
    int count;
    bool has_dispatch;
    char dispatch_name[CANN_COMM_NAME_BYTES];
};

void *ranks_tell(struct fabric *fabric, const struct place *place, const void *own, size_t size_bytes)
{
    const int n_ranks = place_ranks(place);
    char *all = xcalloc((size_t)n_ranks, size_bytes);
    struct transfer *sends = xcalloc(2 * (size_t)n_ranks, sizeof *sends);
    struct transfer *receives = sends + n_ranks;
    memcpy(all + place->rank * size_bytes, own, size_bytes);
    for (int i = 0; i < n_ranks - 1; i++) {
        const int other = i + (i >= place->rank);
        sends[i] = (struct transfer){other, (void *)own, size_bytes};
        receives[i] = (struct transfer){other, all + other * size_bytes, size_bytes};
    }
    if (fabric)
        fabric->exchange(fabric, sends, n_ranks - 1, receives, n_ranks - 1);
    free(sends);
    return all;
}

static const struct communicator *find(const struct npu *n, struct rank_group g)
{
    const struct communicators *all = n->communicators;
    for (const struct communicator *c = all->list; c < all->list + all->count; c++)
        if (c->group.first == g.first && c->group.stride == g.stride && c->group.size == g.size)
            return c;
    return NULL;
}

/* A rank that has failed leaves the others waiting here, until the driver ends them. */
static HcclComm join(struct npu *n, struct fabric *fabric, struct rank_group g)
{
    struct communicator *c = &n->communicators->list[n->communicators->count++];
    *c = (struct communicator){g, NULL};
    HcclRootInfo root = {0};
    if (!(g.index == 0 ? NPU_CALL(n, HcclGetRootInfo, &root) : npu_is_live(n)))
        return NULL;
    for (int i = 1; g.index == 0 && i < g.size; i++)
        fabric->exchange(fabric, &(struct transfer){group_rank(g, i), &root, sizeof root}, 1, NULL, 0);
    if (g.index > 0)
        fabric->exchange(fabric, NULL, 0, &(struct transfer){g.first, &root, sizeof root}, 1);
    (void)NPU_WAIT(n, HcclCommInitRootInfo, (uint32_t)g.size, &root, (uint32_t)g.index, &c->handle);
    return c->handle;
}

/* Those that need a communicator. The last is for dispatch, if that has one. */
struct group_list {
    struct rank_group groups[MAX_COMMUNICATORS];
    int count;
    bool has_dispatch;
};

static struct group_list list_groups(const struct ascend_device *d, const struct place *p)
{
    const struct rank_group context = p->context.size < p->tensor.size ? p->context : (struct rank_group){0};
    const struct rank_group groups[] = {p->tensor, context, p->data, p->pipeline};
    const int size = p->tensor.size * p->data.size;
    struct group_list l = {.has_dispatch =
                               d->fusions >> FUSE_DISPATCH & 1 && p->n_expert_ranks == 1 && size > 1};
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        if (groups[i].size > 1)
            l.groups[l.count++] = groups[i];
    if (l.has_dispatch)
        l.groups[l.count++] = (struct rank_group){p->rank - p->rank % size, 1, size, p->rank % size};
    return l;
}

int64_t communicator_buffer_bytes(void)
{
    enum { MOST_MIB = 1 << 20 };
    const int64_t n_mib = strtol(environment_or("HCCL_BUFFSIZE", "200"), NULL, 10);
    return MIN(MAX(n_mib, 0), MOST_MIB) << 20;
}

uint64_t communicators_bytes(const struct device *device, const struct place *place)
{
    return (uint64_t)(list_groups((const struct ascend_device *)device, place).count *
                      communicator_buffer_bytes());
}

void communicators_open(struct npu *n, struct fabric *fabric, const struct place *p)
{
    const struct group_list l = list_groups(npu_device(n), p);
    HcclComm last = NULL;
    n->communicators = xcalloc(1, sizeof *n->communicators);
    for (int i = 0; i < l.count; i++)
        last = join(n, fabric, l.groups[i]);
    n->communicators->has_dispatch = l.has_dispatch;
    if (l.has_dispatch)
        (void)NPU_CALL(n, HcclGetCommName, last, n->communicators->dispatch_name);
}

/* A rank that has failed leaves them to the end of its process. Otherwise its peers would fail at once, and
 * might be blamed before it has told the cause. */
void communicators_close(struct npu *n)
{
    for (int i = 0; npu_is_live(n) && n->communicators && i < n->communicators->count; i++)
        if (n->communicators->list[i].handle)
            n->cann->HcclCommDestroy(n->communicators->list[i].handle);
    free(n->communicators);
}

const char *communicator_name(const struct npu *n)
{
    return n->communicators->has_dispatch ? n->communicators->dispatch_name : NULL;
}

/* Counts the launch, and returns whether to make it. */
static bool launches(struct npu_call *c, struct view x)
{
    return c->npu && view_count(x) > 0 && ++c->npu->n_launches && npu_is_live(c->npu);
}

static HcclDataType hccl_type(struct view x)
{
    return x.type == ACL_FLOAT ? HCCL_DATA_TYPE_FP32 : HCCL_DATA_TYPE_INT32;
}

struct view gather_from_ranks(struct npu_call *c, struct view x, struct rank_group g)
{
    const struct view y = take(c, x.type, SHAPE(g.size * x.dims[0], x.dims[1]));
    if (launches(c, x))
        (void)NPU_CALL(c->npu, HcclAllGather, x.address, y.address, (uint64_t)view_count(x), hccl_type(x),
                       find(c->npu, g)->handle, c->npu->stream);
    return y;
}

struct view sum_and_scatter(struct npu_call *c, struct view x, struct rank_group g)
{
    const struct view y = F32(c, x.dims[0] / g.size, x.dims[1]);
    if (launches(c, y))
        (void)NPU_CALL(c->npu, HcclReduceScatter, x.address, y.address, (uint64_t)view_count(y),
                       HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, find(c->npu, g)->handle, c->npu->stream);
    return y;
}

void npu_op_all_reduce(struct npu_call *c, const void *record)
{
    const struct all_reduce_op *op = record;
    const struct view x = view_of(c, op->x);
    assert(view_is_dense(x));
    if (op->group.size > 1 && launches(c, x))
        (void)NPU_CALL(c->npu, HcclAllReduce, x.address, x.address, (uint64_t)view_count(x),
                       HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, find(c->npu, op->group)->handle, c->npu->stream);
}

/* HCCL moves equal blocks, so uneven shares are padded to the largest. */
struct blocks {
    struct view columns;
    struct split split;
    int n_members, widest;
    bool are_even;
};

static struct blocks blocks_of(struct view columns, int granule, struct rank_group g)
{
    struct blocks b = {columns, {(int)columns.dims[1], granule}, g.size, 0, false};
    for (int i = 0; i < g.size; i++)
        b.widest = MAX(b.widest, share_of(b.split, g.size, i).n);
    b.are_even = b.widest * g.size == b.split.length;
    return b;
}

/* Between the columns and `packed`, which is [members, rows, widest]. */
static void move_blocks(struct npu_call *c, struct blocks b, struct view packed, bool to_packed)
{
    for (int i = 0; i < (b.are_even ? 1 : b.n_members); i++) {
        const struct share share = share_of(b.split, b.n_members, i);
        const struct view columns = b.are_even ? view_swap(view_split(b.columns, 1, b.n_members), 0, 1)
                                               : view_columns(b.columns, share.first, share.n);
        const struct view block = b.are_even ? packed : view_columns(view_pick(packed, 0, i), 0, share.n);
        assign(c, to_packed ? block : columns, to_packed ? columns : block);
    }
}

void npu_op_all_gather(struct npu_call *c, const void *record)
{
    const struct all_gather_op *op = record;
    if (op->group.size <= 1 || op->x.n_rows == 0)
        return;
    const struct blocks b = blocks_of(view_of(c, op->x), op->granule, op->group);
    const struct share own = own_share(b.split, op->group);
    const struct view block =
        padded_as(c, view_columns(b.columns, own.first, own.n), 1, b.widest, b.columns.type);
    move_blocks(c, b, view_split(gather_from_ranks(c, block, op->group), 0, b.n_members), false);
}

void npu_op_all_to_all(struct npu_call *c, const void *record)
{
    const struct all_to_all_op *op = record;
    if (op->x.n_rows == 0)
        return;
    const struct blocks b = blocks_of(view_of(c, op->x), op->granule, op->group);
    const struct view outgoing = F32(c, b.n_members, op->x.n_rows, b.widest);
    const struct view incoming = take_like(c, outgoing, ACL_FLOAT);
    const uint64_t count = (uint64_t)op->x.n_rows * b.widest;
    move_blocks(c, b, outgoing, true);
    if (launches(c, outgoing))
        (void)NPU_CALL(c->npu, HcclAlltoAll, outgoing.address, count, HCCL_DATA_TYPE_FP32, incoming.address,
                       count, HCCL_DATA_TYPE_FP32, find(c->npu, op->group)->handle, c->npu->stream);
    const struct view y = view_swap(view_split(view_of(c, op->y), 1, b.n_members), 0, 1);
    assign(c, y, view_columns(incoming, 0, view_width(y)));
}

/* The first communicator that has that rank; `member` is its number there. */
static HcclComm shared_with(const struct npu *n, int rank, uint32_t *member)
{
    const struct communicator *c = n->communicators->list;
    while (rank < c->group.first || (rank - c->group.first) % c->group.stride ||
           (rank - c->group.first) / c->group.stride >= c->group.size)
        c++;
    *member = (uint32_t)((rank - c->group.first) / c->group.stride);
    return c->handle;
}

void npu_op_send(struct npu_call *c, const void *record)
{
    const struct transfer_op *op = record;
    const struct view x = dense_as(c, view_of(c, op->x), ACL_FLOAT);
    if (!launches(c, x))
        return;
    uint32_t member;
    HcclComm handle = shared_with(c->npu, op->rank, &member);
    (void)NPU_CALL(c->npu, HcclSend, x.address, (uint64_t)view_count(x), HCCL_DATA_TYPE_FP32, member, handle,
                   c->npu->stream);
}

void npu_op_receive(struct npu_call *c, const void *record)
{
    const struct transfer_op *op = record;
    const struct view x = view_of(c, op->x);
    const struct view arrived = view_is_dense(x) ? x : take_like(c, x, ACL_FLOAT);
    if (launches(c, x)) {
        uint32_t member;
        HcclComm handle = shared_with(c->npu, op->rank, &member);
        (void)NPU_CALL(c->npu, HcclRecv, arrived.address, (uint64_t)view_count(x), HCCL_DATA_TYPE_FP32,
                       member, handle, c->npu->stream);
    }
    if (!view_is_dense(x))
        assign(c, x, arrived);
}
