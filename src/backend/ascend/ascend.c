/* The device's description, opening it, and the dispatch of operators. */
#include "backend/ascend/ascend.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backend/ascend/ceilings.h"
#include "backend/ascend/communicators.h"
#include "backend/ascend/fused/fused.h"
#include "backend/ascend/launch.h"
#include "backend/ascend/packing.h"
#include "backend/ascend/probe.h"
#include "backend/ascend/vetting.h"
#include "base/log.h"

/* The vendor tells an operator's workspace only on a device. Most want some megabytes, and copies of the
 * operands that have gaps. So they get this, and as much again as our own temporaries. */
enum { VENDOR_WORKSPACE_BYTES = 128 << 20 };

static void try_mla_prolog(struct npu_call *c, const void *op)
{
    fused_mla_prolog(c, op);
}

static npu_operator *const operators[OP_KINDS] = {
    [OP_UPLOAD] = npu_op_upload,
    [OP_DOWNLOAD] = npu_op_download,
    [OP_COPY] = npu_op_copy,
    [OP_ALL_REDUCE] = npu_op_all_reduce,
    [OP_ALL_GATHER] = npu_op_all_gather,
    [OP_ALL_TO_ALL] = npu_op_all_to_all,
    [OP_SEND] = npu_op_send,
    [OP_RECEIVE] = npu_op_receive,
    [OP_EMBED] = npu_op_embed,
    [OP_GELU] = npu_op_gelu,
    [OP_ADD] = npu_op_add,
    [OP_SIGMOID_GATE] = npu_op_sigmoid_gate,
    [OP_NORM] = npu_op_norm,
    [OP_RESIDUAL_MIX] = npu_op_residual_mix,
    [OP_LINEAR] = npu_op_linear,
    [OP_GATED_LINEAR] = npu_op_gated_linear,
    [OP_HEAD_LINEAR] = npu_op_head_linear,
    [OP_SHORT_CONV] = npu_op_short_conv,
    [OP_KDA] = npu_op_kda,
    [OP_ROPE_ANGLES] = npu_op_rope_angles,
    [OP_ROPE] = npu_op_rope,
    [OP_CACHE_WRITE] = npu_op_cache_write,
    [OP_MLA_PROLOG] = try_mla_prolog, /* only to measure */
    [OP_INDEX_TOPK] = npu_op_index_topk,
    [OP_INDEX_CANDIDATES] = npu_op_index_candidates,
    [OP_MERGE_CANDIDATES] = npu_op_merge_candidates,
    [OP_ATTENTION] = npu_op_attention,
    [OP_PARTIAL_ATTENTION] = npu_op_partial_attention,
    [OP_MERGE_ATTENTION] = npu_op_merge_attention,
    [OP_ROUTE] = npu_op_route,
    [OP_EXPERTS] = npu_op_experts,
};

/* Any fusion may yet be dropped, so it measures with all, with none, and with the grouped product alone. */
static size_t workspace_bytes(const struct device *device, enum op_kind kind, const void *op)
{
    const struct ascend_device *d = (const struct ascend_device *)device;
    const unsigned sets[] = {d->fusions, d->fusions & 1U << FUSE_GROUPED, 0};
    size_t most_bytes = 0;
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        struct npu_call c = {.device = d, .fusions = sets[i], .arena = (char *)d, .size_bytes = SIZE_MAX};
        operators[kind](&c, op);
        most_bytes = MAX(most_bytes, c.peak_bytes);
    }
    return VENDOR_WORKSPACE_BYTES + 2 * most_bytes;
}

/* The launches are the means of a decode step of K3.1 Pro, as docs/ascend.md counts them. */
static struct op_manner manner(const struct device *device, enum op_kind kind, const void *record)
{
    enum { FUSED_LAUNCHES = 4, COMPOSED_LAUNCHES = 12, EXPERT_LAUNCHES = 24 };
    const struct ascend_device *d = (const struct ascend_device *)device;
    struct op_manner m = {d->fusions ? FUSED_LAUNCHES : COMPOSED_LAUNCHES, .exchange = EXCHANGE_GATHERED};
    if (kind != OP_EXPERTS)
        return m;
    const struct experts_op *op = record;
    const int n_pairs = op->most_rows * group_size(op->places.data) * op->experts.width;
    if (!packing_of(op->gate, device->options, d->facts.chip, d->fusions).is_grouped) {
        m.runs_every_expert = n_pairs >= op->gate->count;
        m.n_launches += EXPERT_LAUNCHES * MIN(n_pairs, op->gate->count);
    }
    if (fused_exchange_fits(&(struct npu_call){.device = d, .fusions = d->fusions}, op))
        m.exchange = EXCHANGE_DISPATCHED;
    return m;
}

static struct npu_call call_on(const struct stream *s)
{
    struct npu *n = (struct npu *)s->backend;
    npu_enter(n);
    return (struct npu_call){npu_device(n), n, n->fusions, s->workspace->address,
                             .size_bytes = s->sizes.workspace_bytes};
}

static void queue(struct stream *s, enum op_kind kind, const void *op)
{
    struct npu_call c = call_on(s);
    if (!c.npu->failure.code)
        operators[kind](&c, op);
}

static bool fuse(struct stream *s, enum op_kind kind, const void *op)
{
    struct npu_call c = call_on(s);
    return kind == OP_MLA_PROLOG && fused_mla_prolog(&c, op);
}

static void place_fence(struct stream *s, struct fence *fence)
{
    fence->failure = ((struct npu *)s->backend)->failure;
}

/* For all that is queued, and so for the fence. */
static bool wait_for(struct stream *s, const struct fence *fence, struct error *err)
{
    (void)fence;
    struct npu *n = (struct npu *)s->backend;
    npu_enter(n);
    npu_wait(n);
    if (n->failure.code)
        *err = n->failure;
    else
        executors_trim(n, false);
    return !n->failure.code;
}

static bool measure(struct stream *s, struct ceilings *out, struct error *err)
{
    struct npu_call c = call_on(s);
    npu_measure(&c, out);
    return wait_for(s, NULL, err);
}

static enum arithmetic arithmetic(const struct device *device, const struct weight *shape)
{
    const struct npu_call c = {.device = (const struct ascend_device *)device};
    const aclDataType type = shape ? working_type(&c, shape) : pages_working_type(&c);
    return type == ACL_FLOAT ? IN_F32 : IN_BF16;
}

static struct device_memory *allocate(struct backend *b, struct memory_wish wish, struct error *err)
{
    struct npu *n = (struct npu *)b;
    npu_enter(n);
    struct device_memory *m = npu_allocate_host(n, sizeof *m);
    if (wish.use == MEMORY_PLAN) {
        m->address = m->mirror = npu_allocate_host(n, wish.size_bytes);
        plans_grow(n, wish.size_bytes);
    } else {
        m->address = npu_allocate(n, wish.size_bytes);
    }
    if (wish.use == MEMORY_PAGES) {
        m->n_rows = (int64_t)(wish.size_bytes / dtype_bytes(wish.type) / wish.width);
        m->first_width = pages_first_width(wish.type, wish.width);
    }
    if (n->failure.code)
        *err = n->failure;
    return n->failure.code ? NULL : m;
}

static void close_npu(struct backend *b)
{
    struct npu *n = (struct npu *)b;
    npu_enter(n);
    npu_wait(n);
    executors_close(n);
    communicators_close(n);
    npu_stop(n);
    plans_close(n);
    pool_free(n->pool);
    cann_release(n->cann);
    for (enum fusion f = 0; f < FUSIONS; f++)
        free(n->drop_reasons[f]);
    free(n);
}

/* The ranks of a host take its devices in order. */
static bool choose_device(struct npu *n, struct fabric *fabric, const struct place *place, int *index)
{
    enum { NAME_BYTES = 256 };
    char own[NAME_BYTES] = {0};
    gethostname(own, sizeof own - 1);
    char(*names)[NAME_BYTES] = ranks_tell(fabric, place, own, sizeof own);
    int n_here = 0;
    for (int rank = 0; rank < place_ranks(place); rank++) {
        *index = rank == place->rank ? n_here : *index;
        n_here += strcmp(names[rank], own) == 0;
    }
    free(names);
    const int n_devices = npu_device(n)->facts.n_devices;
    return !n->cann || n_here <= n_devices ||
           error_set(&n->failure, ERR_DEVICE,
                     "each rank needs an NPU, but this host has %d ranks, and aclrtGetDeviceCount gives %d",
                     n_here, n_devices);
}

static struct backend *open_npu(const struct device *device, struct fabric *fabric, const struct place *place,
                                struct error *err)
{
    const struct ascend_device *d = (const struct ascend_device *)device;
    const struct place alone = layout_place(&ONE_RANK, 0);
    place = place ? place : &alone;
    struct npu *n = xmalloc(sizeof *n);
    *n = (struct npu){
        {device, allocate, npu_add_weight, queue, fuse, place_fence, wait_for, close_npu, .measure = measure},
        .fabric = fabric,
        .index = -1,
        .fusions = d->fusions};
    executors_open(n);
    plans_open(n);
    int index = 0;
    if ((!d->cann || (n->cann = cann_acquire(place_ranks(place) > 1, &n->failure))) &&
        (n->pool = pool_new(device->options.n_threads, &n->failure)) &&
        choose_device(n, fabric, place, &index)) {
        npu_start(n, index);
        constants_upload(n);
        npu_wait(n);
        communicators_open(n, fabric, place);
    }
    if (npu_is_live(n) && n->fusions)
        vet_fusions(n, fabric, place);
    n->n_launches = 0;
    if (!n->failure.code)
        return &n->backend;
    *err = n->failure;
    close_npu(&n->backend);
    return NULL;
}

static void release(struct device *device)
{
    cann_release(((struct ascend_device *)device)->cann);
}

struct device *ascend_device_describe(struct device_options options, struct ascend_facts facts)
{
    const bool is_fast = options.precision == PRECISION_FAST;
    const enum dtype working = is_fast ? DTYPE_BF16 : DTYPE_F32;
    const enum dtype cache_type = chosen_cache_type(options, working);
    struct ascend_device *d = xcalloc(1, sizeof *d);
    d->facts = facts;
    d->fusions =
        is_fast
            ? fusions_settle(fusions_offered(facts.chip, facts.version) & facts.present & ~options.unfused)
            : 0;
    d->given_way = dtype_is_scaled(cache_type) ? d->fusions & FUSIONS_ON_BF16_CACHE : 0;
    d->fusions &= ~d->given_way;
    snprintf(d->arithmetic, sizeof d->arithmetic, "%.24s/%x", facts.chip_name, d->fusions);
    /* What was turned off stays the same when a release adds a fusion. It counts, so that whoever turns off a
     * faulty one is not given its values from the disk. */
    snprintf(d->maker, sizeof d->maker, "ascend %.24s/%x", facts.chip_name,
             d->fusions ? options.unfused : ~0U);
    d->device = (struct device){.name = "ascend",
                                .kernels = d->arithmetic,
                                .maker = d->maker,
                                .options = options,
                                .cache_type = cache_type,
                                .index_type = cache_type,
                                .tower_cache_type = working,
                                .index_arithmetic = is_fast ? IN_BF16 : IN_F32,
                                .memory_bytes = facts.free_bytes,
                                .most_positions = 1 << 24, /* which f32 can count */
                                .weight_bytes = npu_weight_bytes,
                                .arithmetic = arithmetic,
                                .workspace_bytes = workspace_bytes,
                                .open = open_npu,
                                .release = release,
                                .collective_bytes = communicators_bytes,
                                .manner = manner};
    return &d->device;
}

/* The constants have a slab to themselves, since the checks at the start take and free later ones. */
struct ascend_blocks ascend_blocks_start(const struct device *device)
{
    const bool is_vetted = ((const struct ascend_device *)device)->fusions != 0;
    return (struct ascend_blocks){SLAB_BYTES,
                                  .slab_bytes = is_vetted ? 0 : SLAB_BYTES - sizeof(struct constants)};
}

void ascend_blocks_add(struct ascend_blocks *b, struct memory_wish wish)
{
    if (wish.use == MEMORY_PLAN) {
        b->batch_bytes += wish.size_bytes;
        const size_t room_bytes = plans_next_room(b->batch_bytes, b->room_bytes);
        b->room_bytes = MAX(b->room_bytes, room_bytes);
        b->size_bytes += room_bytes;
        return;
    }
    const size_t size_bytes = ROUND_UP(MAX(wish.size_bytes, 1), BLOCK_ALIGNMENT);
    if (size_bytes > MOST_SLAB_PIECE_BYTES) {
        b->size_bytes += size_bytes;
        return;
    }
    if (size_bytes > b->slab_bytes) {
        b->size_bytes += SLAB_BYTES;
        b->slab_bytes = SLAB_BYTES;
    }
    b->slab_bytes -= size_bytes;
}

struct device *ascend_device_new(struct device_options options, struct error *err)
{
    const struct cann *cann = cann_acquire(false, err);
    struct ascend_facts facts;
    if (!cann || !ascend_probe(cann, &facts, err)) {
        cann_release(cann);
        return NULL;
    }
    struct ascend_device *d = (struct ascend_device *)ascend_device_describe(options, facts);
    d->cann = cann;
    if (d->given_way)
        log_note("the vendor's fused indexer and sparse attention cannot read an int8 cache, so a model that "
                 "has those runs their composed forms; `--cache-type bf16` keeps them fused");
    return &d->device;
}

const struct ascend_facts *ascend_facts(const struct device *device)
{
    return &((const struct ascend_device *)device)->facts;
}

unsigned ascend_fusions(const struct backend *b)
{
    return ((const struct npu *)b)->fusions;
}

unsigned ascend_fusions_given_way(const struct device *device)
{
    return ((const struct ascend_device *)device)->given_way;
}

const char *ascend_drop_reason(const struct backend *b, enum fusion fusion)
{
    return ((const struct npu *)b)->drop_reasons[fusion];
}

uint64_t ascend_launches(const struct backend *b)
{
    return ((const struct npu *)b)->n_launches;
}
