#include "backend/ascend/pages.h"

#include "backend/ascend/basic.h"

int pages_first_width(enum dtype type, size_t width)
{
    return type == DTYPE_BF16 && width == LATENT_WIDTH + SHARED_WIDTH ? LATENT_WIDTH : 0;
}

static size_t first_column(const struct npu_call *c, struct tensor t)
{
    return c->npu ? t.offset_bytes / dtype_bytes(t.type) % t.stride : 0;
}

struct planes planes_of(const struct npu_call *c, struct tensor t)
{
    const int first_width = c->npu ? t.memory->first_width : pages_first_width(t.type, t.stride);
    if (!first_width)
        return (struct planes){1, {view_of(c, t)}};
    const int64_t first_row = (int64_t)(t.offset_bytes / dtype_bytes(t.type) / t.stride);
    const int64_t n_rows = c->npu ? t.memory->n_rows : first_row + t.n_rows;
    const struct view first =
        view_dense(c->npu ? t.memory->address : c->arena, acl_type(t.type), SHAPE(n_rows, first_width));
    const struct view second = view_dense(first.address + view_bytes(first), first.type,
                                          SHAPE(n_rows, (int64_t)t.stride - first_width));
    return (struct planes){2,
                           {view_rows(first, first_row, t.n_rows), view_rows(second, first_row, t.n_rows)}};
}

static struct planes whole_planes(const struct npu_call *c, struct tensor t)
{
    t.offset_bytes -= first_column(c, t) * dtype_bytes(t.type);
    t.width = (int)t.stride;
    t.n_rows = c->npu ? t.n_rows : MAX(t.n_rows, PAGE_TOKENS); /* a budget measures before it has any */
    return planes_of(c, t);
}

static struct view read_plane(struct npu_call *c, struct view plane, struct view indices, int unit)
{
    if (unit == 1)
        return gather(c, plane, indices);
    const struct view pages =
        gather(c, view_reshape(plane, SHAPE(plane.dims[0] / unit, unit * plane.dims[1])), indices);
    return view_reshape(pages, SHAPE(view_count(indices) * unit, plane.dims[1]));
}

static struct view side_by_side(struct npu_call *c, struct view first, struct view second, aclDataType type)
{
    struct shape shape = view_shape(first);
    shape.dims[shape.rank - 1] += view_width(second);
    const struct view rows = take(c, type, shape);
    assign(c, view_columns(rows, 0, view_width(first)), first);
    assign(c, view_columns(rows, view_width(first), view_width(second)), second);
    return rows;
}

static struct view read_planes(struct npu_call *c, struct tensor t, struct view indices, int unit)
{
    const struct planes planes = whole_planes(c, t);
    const struct view first = read_plane(c, planes.list[0], indices, unit);
    if (planes.count == 1)
        return dense_as(c, first, pages_working_type(c));
    return side_by_side(c, first, read_plane(c, planes.list[1], indices, unit), pages_working_type(c));
}

struct unscaled pages_read_unscaled(struct npu_call *c, struct tensor cache, struct view indices, int unit)
{
    struct unscaled rows = {.values = read_planes(c, cache, indices, unit)};
    if (cache.scales)
        rows.scales = read_planes(c, *cache.scales, indices, unit);
    return rows;
}

struct view pages_read(struct npu_call *c, struct tensor cache, struct view indices, int unit)
{
    const struct unscaled rows = pages_read_unscaled(c, cache, indices, unit);
    if (cache.scales) {
        const struct view runs = view_split(view_flat(rows.values), 0, view_count(rows.scales));
        multiply(c, runs, runs, view_lift(view_flat(rows.scales), 1));
    }
    return rows.values;
}

struct view pages_columns(const struct npu_call *c, struct view rows, struct tensor cache)
{
    return view_columns(rows, (int64_t)first_column(c, cache), cache.width);
}

static void write_planes(struct npu_call *c, struct tensor t, struct view places, struct view x,
                         struct view more)
{
    const struct planes planes = whole_planes(c, t);
    for (int i = 0; i < planes.count; i++) {
        const int64_t first = i ? planes.list[0].dims[1] : 0;
        scatter(c, planes.list[i], places,
                i && more.address ? more : view_columns(x, first, planes.list[i].dims[1]));
    }
}

/* As narrow_to_scaled, but for ties. The values are left as whole f32 numbers.
 *
 * The vendor does not say that Amax keeps a NaN, so a run's scale also gets the sum of x - x, which is NaN if
 * a value is not finite. A run of zeros gives 0 / 0, and Cast is documented to turn NaN into 0. */
static struct unscaled quantize(struct npu_call *c, struct view x, int64_t n_runs)
{
    const struct view runs = view_split(x, 1, n_runs);
    const struct view values = take_like(c, runs, ACL_FLOAT);
    const struct view largest = largest_along(c, apply(c, values, ABS, runs), 2);
    const struct view wanted =
        sum_along(c, take_like(c, largest, ACL_FLOAT), add_times(c, values, runs, runs, -1), 2);
    const struct view scales = dense_as(c, add_times(c, wanted, wanted, largest, 1.0 / INT8_MAX), ACL_BF16);
    apply(c, values, ROUND, divide(c, values, runs, scales));
    return (struct unscaled){view_reshape(values, view_shape(x)), view_pick(scales, 2, 0)};
}

void pages_write(struct npu_call *c, struct tensor cache, struct host_batch b, struct view x,
                 struct view more)
{
    const struct view places = plan_list(c, b, PLAN_CACHE_ROWS, 0);
    if (places.dims[0] == 0)
        return;
    if (places.dims[0] < b.n_rows || !c->npu) {
        const struct view own = plan_list(c, b, PLAN_OWN_ROWS, 0);
        x = gather(c, x, own);
        more = more.address ? gather(c, more, own) : more;
    }
    if (!cache.scales) {
        write_planes(c, cache, places, x, more);
        return;
    }
    const struct unscaled rows =
        quantize(c, more.address ? side_by_side(c, x, more, ACL_FLOAT) : x, cache.scales->width);
    write_planes(c, cache, places, rows.values, (struct view){0});
    write_planes(c, *cache.scales, places, rows.scales, (struct view){0});
}

struct view pages_find(struct npu_call *c, struct host_batch b, int64_t first_row, struct view selection)
{
    const struct view shifts = plan_list(c, b, PLAN_SHIFTS, 0);
    const struct view sequences =
        view_rows(plan_list(c, b, PLAN_SEQUENCE_OF, 0), first_row, selection.dims[0]);
    const struct view places = apply(c, take_like(c, selection, ACL_INT32), RELU, selection);
    const struct view entries = floor_divide(c, take_like(c, places, ACL_INT32), places, PAGE_TOKENS);
    add_times(c, entries, entries, view_lift(sequences, 1), (double)shifts.dims[1]);
    return add(c, places, places, gather(c, view_flat(shifts), entries));
}

static struct view entries_of(struct npu_call *c, struct host_batch b, enum plan_list list,
                              struct share sequences)
{
    return view_rows(plan_list(c, b, list, 0), sequences.first, sequences.n);
}

struct view states_read(struct npu_call *c, struct tensor state, struct host_batch b, struct share sequences)
{
    const struct view states = gather(c, view_of(c, state), entries_of(c, b, PLAN_SOURCES, sequences));
    bool any_fresh = false;
    for (int i = sequences.first; i < sequences.first + sequences.n; i++)
        any_fresh |= sequence_at(b, i).source_slot == NO_SLOT;
    if (any_fresh)
        fill_where(c, states, view_lift(reaches(c, entries_of(c, b, PLAN_IS_FRESH, sequences), 1), 1), 0);
    return states;
}

void states_write(struct npu_call *c, struct tensor state, struct host_batch b, struct share sequences,
                  struct view x)
{
    scatter(c, view_of(c, state), entries_of(c, b, PLAN_TARGETS, sequences),
            view_reshape(x, SHAPE(sequences.n, state.width)));
}
