/* Whether views share memory. The answers are exact, because slices of one buffer may interleave. */
#include "core.h"

/* The bits that a view covers: nested repeats, largest stride first, of one unbroken run. */
struct region {
    int64_t start, run;
    int rank;
    int64_t dims[MAX_RANK], strides[MAX_RANK];
};

static struct region region_of(const struct tensor *t)
{
    int64_t bits = type_bits(t->type), start = (int64_t)(uintptr_t)t->address * 8;
    if (tensor_is_nz(t))
        return (struct region){.start = start, .run = tensor_storage_bytes(t) * 8};
    struct region r = {.start = start + t->offset * bits, .run = bits};
    for (int i = 0; i < t->rank; i++) {
        if (t->dims[i] == 1 || t->strides[i] == 0)
            continue;
        int at = r.rank++;
        for (; at > 0 && r.strides[at - 1] < t->strides[i] * bits; at--) {
            r.dims[at] = r.dims[at - 1];
            r.strides[at] = r.strides[at - 1];
        }
        r.dims[at] = t->dims[i];
        r.strides[at] = t->strides[i] * bits;
    }
    while (r.rank && r.strides[r.rank - 1] == r.run)
        r.run *= r.dims[--r.rank];
    return r;
}

/* One repeat of a region: its dims from `level` on, starting at `start`. */
struct part {
    const struct region *region;
    int level;
    int64_t start;
};

static int64_t length_of(const struct region *r, int level)
{
    int64_t length = r->run;
    for (int i = level; i < r->rank; i++)
        length += (r->dims[i] - 1) * r->strides[i];
    return length;
}

static int64_t stride_of(struct part p)
{
    return p.level < p.region->rank ? p.region->strides[p.level] : 0;
}

static bool parts_overlap(struct part a, struct part b)
{
    if (stride_of(a) < stride_of(b))
        return parts_overlap(b, a);
    int64_t b_end = b.start + length_of(b.region, b.level), stride = stride_of(a);
    if (a.start >= b_end || b.start >= a.start + length_of(a.region, a.level))
        return false;
    if (!stride)
        return true;
    int64_t inner = length_of(a.region, a.level + 1);
    int64_t i = b.start > a.start + inner ? (b.start - a.start - inner) / stride : 0;
    for (; i < a.region->dims[a.level] && a.start + i * stride < b_end; i++)
        if (parts_overlap((struct part){a.region, a.level + 1, a.start + i * stride}, b))
            return true;
    return false;
}

bool tensors_overlap(const struct tensor *a, const struct tensor *b)
{
    uintptr_t x = (uintptr_t)a->address, y = (uintptr_t)b->address;
    if (!x || !y || x >= y + (uintptr_t)tensor_storage_bytes(b) ||
        y >= x + (uintptr_t)tensor_storage_bytes(a))
        return false;
    if (!tensor_count(a) || !tensor_count(b))
        return false;
    struct region first = region_of(a), second = region_of(b);
    return parts_overlap((struct part){&first, 0, first.start}, (struct part){&second, 0, second.start});
}

bool tensor_overlaps_itself(const struct tensor *t)
{
    if (tensor_is_dense(t))
        return false;
    for (int i = 0; i < t->rank; i++)
        if (t->dims[i] > 1 && t->strides[i] == 0)
            return true;
    struct region r = region_of(t);
    for (int level = 0; level < r.rank; level++)
        for (int64_t i = 1; i < r.dims[level] && i * r.strides[level] < length_of(&r, level + 1); i++)
            if (parts_overlap((struct part){&r, level + 1, 0},
                              (struct part){&r, level + 1, i * r.strides[level]}))
                return true;
    return false;
}

bool tensor_same_view(const struct tensor *a, const struct tensor *b)
{
    if (a->type != b->type || tensor_count(a) != tensor_count(b) || region_of(a).start != region_of(b).start)
        return false;
    if (tensor_is_dense(a) && tensor_is_dense(b))
        return true;
    /* Dims line up from the last, as they do when they broadcast. */
    for (int i = 1; i <= a->rank || i <= b->rank; i++)
        if (tensor_dim(a, -i) != tensor_dim(b, -i) ||
            (tensor_dim(a, -i) != 1 && a->strides[a->rank - i] != b->strides[b->rank - i]))
            return false;
    return true;
}
