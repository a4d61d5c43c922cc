/* The streamer's memory and files, and the packing of pieces. */
#include "backend/cpu/streaming/streamer.h"

#include "base/clock.h"

static const double MEASURING_S = 0.25;

static size_t panel_bytes(const struct cpu_device *device, const struct weight *w)
{
    return weight_panel_bytes(weight_format(device, w), w);
}

/* One panel must fit: as it is read, as it is arranged, and as it is packed. */
size_t cpu_piece_bytes(const struct device *device, const struct weight_source *source)
{
    const struct weight *w = &source->shape;
    const size_t read = PANEL_OUTPUTS * source->row_bytes + source->extra_bytes + PIECE_SLACK_BYTES;
    const size_t arranged = (size_t)PANEL_OUTPUTS * w->n_inputs * dtype_bytes(w->type);
    return ROUND_UP(MAX(MAX(read, arranged), panel_bytes((const struct cpu_device *)device, w)),
                    DISK_BLOCK_BYTES);
}

int piece_rows(const struct streamer *s, const struct cpu_device *device, const struct streamed_weight *w)
{
    const struct weight *shape = &w->source.shape;
    const size_t room_bytes = s->sizes.piece_bytes - w->source.extra_bytes - PIECE_SLACK_BYTES;
    const size_t most = MIN(room_bytes / MAX(1, PANEL_OUTPUTS * w->source.row_bytes),
                            s->sizes.piece_bytes / panel_bytes(device, shape));
    const size_t n_panels = CEIL_DIV((size_t)shape->n_outputs, PANEL_OUTPUTS);
    return (int)CEIL_DIV(n_panels, CEIL_DIV(n_panels, most)) * PANEL_OUTPUTS;
}

static char *cut_off(char **memory, size_t size_bytes)
{
    *memory += size_bytes;
    return *memory - size_bytes;
}

static void place_slots(struct streamer *s, const struct stream *stream, char *memory)
{
    const struct streaming_sizes *sizes = &s->sizes;
    s->transit = cut_off(&memory, sizes->expert_bytes);
    s->slots = xcalloc((size_t)sizes->n_cached + sizes->n_borrowed, sizeof *s->slots);
    char **slot = s->slots;
    while (slot < s->slots + sizes->n_cached)
        *slot++ = cut_off(&memory, sizes->expert_bytes);
    char *const scratch_end = (char *)stream->scratch + stream->sizes.scratch_bytes;
    char *in_scratch = (char *)stream->scratch + sizes->kept_scratch_bytes;
    char *in_workspace = (char *)stream->workspace + sizes->kept_workspace_bytes;
    for (int i = 0; i < sizes->n_borrowed; i++)
        *slot++ =
            cut_off((size_t)(scratch_end - in_scratch) >= sizes->expert_bytes ? &in_scratch : &in_workspace,
                    sizes->expert_bytes);
}

struct streamer *streamer_new(struct stream *stream, struct streaming_sizes sizes, char *memory,
                              struct error *err)
{
    const struct device *device = stream->backend->device;
    struct disk_reader *reader = disk_reader_new(err);
    if (!reader)
        return NULL;
    struct streamer *s = xcalloc(1, sizeof *s);
    s->sizes = sizes;
    s->sizes.window_bytes = sizes.window_bytes / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
    s->sizes.piece_bytes = sizes.piece_bytes / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
    s->direct = device->options.streaming == STREAMING_DIRECT;
    s->disk = (struct disk){.reader = reader, .counts = &stream->backend->streamed};
    s->demanded.disk = s->ahead.disk = &s->disk;
    s->demanded.window_bytes = s->ahead.window_bytes = s->sizes.window_bytes;
    s->demanded.window = cut_off(&memory, s->sizes.window_bytes);
    if (sizes.has_matrices) {
        s->ahead.window = cut_off(&memory, s->sizes.window_bytes);
        for (size_t i = 0; i < COUNT_OF(s->packed); i++)
            s->packed[i] = cut_off(&memory, s->sizes.piece_bytes);
    }
    const size_t areas_bytes = (size_t)device->options.n_threads * sizes.least_piece_bytes;
    s->stored = (struct worker_areas){cut_off(&memory, areas_bytes), sizes.least_piece_bytes};
    s->panels = (struct worker_areas){cut_off(&memory, areas_bytes), sizes.least_piece_bytes};
    s->alone = pool_new(1, err); /* which starts no thread, and so cannot fail */
    place_slots(s, stream, memory);
    s->round.slots = xcalloc((size_t)sizes.n_experts, sizeof *s->round.slots);
    s->cache = expert_cache_new(sizes.n_layers, sizes.n_experts, sizes.n_cached + sizes.n_borrowed);
    return s;
}

void streamer_free(struct streamer *s)
{
    if (!s)
        return;
    feed_clear(&s->ahead);
    feed_clear(&s->demanded);
    disk_reader_free(s->disk.reader);
    for (size_t i = 0; i < s->disk.n_files; i++)
        if (s->disk.files[i].path)
            watched_close(&s->disk.files[i]);
    for (struct streamed_weight *w; (w = s->last_added); free(w))
        s->last_added = w->added_before;
    expert_cache_free(s->cache);
    pool_free(s->alone);
    free(s->slots);
    free(s->round.slots);
    free(s->disk.files);
    free(s);
}

void streamer_borrow(struct streamer *s, bool may)
{
    expert_cache_limit(s->cache, s->sizes.n_cached + (may ? s->sizes.n_borrowed : 0));
}

static bool watch_file(struct streamer *s, const struct weight_extent *extent, struct error *err)
{
    struct disk *d = &s->disk;
    const size_t n_before = d->n_files;
    d->files = xgrow(d->files, &d->n_files, (size_t)extent->fd + 1, sizeof *d->files);
    memset(d->files + n_before, 0, (d->n_files - n_before) * sizeof *d->files);
    struct watched_file *file = &d->files[extent->fd];
    if (!file->path && !watched_open(file, extent->path, extent->fd, s->direct, err))
        file->path = NULL;
    return file->path != NULL;
}

struct weight *streamer_add(struct streamer *s, const struct weight_source *source, struct error *err)
{
    for (int matrix = 0; matrix < source->shape.count; matrix++) {
        struct weight_piece piece = {matrix, .n = 1};
        source->locate(source->context, &piece);
        for (int i = 0; i < piece.n_extents; i++)
            if (!watch_file(s, &piece.extents[i], err))
                return NULL;
    }
    struct streamed_weight *w = xmalloc(sizeof *w);
    *w = (struct streamed_weight){{source->shape, NULL}, *source, .layer = -1, .added_before = s->last_added};
    s->last_added = w;
    return &w->handle.weight;
}

bool streamer_measure(struct streamer *s, const struct cpu_device *device, struct disk_facts *out,
                      struct error *err)
{
    *out = (struct disk_facts){.is_direct = true, .has_ring = disk_reader_has_ring(s->disk.reader)};
    for (size_t i = 0; i < s->disk.n_files; i++)
        out->is_direct &= !s->disk.files[i].path || s->disk.files[i].is_direct;
    const double started_s = clock_seconds();
    bool ok = true;
    struct next_piece at = {.weight = s->disk.n_files ? s->last_added : NULL};
    while (ok && at.weight && clock_seconds() < started_s + MEASURING_S) {
        const struct weight *w = &at.weight->source.shape;
        const int n = MIN(piece_rows(s, device, at.weight), w->n_outputs - at.first);
        if (!feed_add(&s->demanded, &at.weight->source, at.matrix, at.first, n)) {
            ok = feed_await(&s->demanded, err);
            feed_drop(&s->demanded);
        } else if ((at.first += n) == w->n_outputs) {
            at = at.matrix + 1 < w->count ? (struct next_piece){at.weight, .matrix = at.matrix + 1}
                                          : (struct next_piece){.weight = at.weight->added_before};
        }
    }
    feed_clear(&s->demanded);
    out->bytes_per_s = (double)s->disk.counts->read_bytes / MAX(clock_seconds() - started_s, 1e-6);
    *s->disk.counts = (struct streaming_counts){0};
    return ok;
}

void narrow_factor(struct factor *f, struct cpu_weight views[2], int first, int n, char *data)
{
    views[0] = packed_view(f->w.matrix, n, data);
    f->w.matrix = &views[0].weight;
    if (f->w.bias) {
        views[1] = (struct cpu_weight){*f->w.bias, (char *)(vector_values(f->w.bias) + first)};
        f->w.bias = &views[1].weight;
    }
}

struct packing {
    const struct call *call;
    const struct fed_piece *fed;
    char *to;
    const struct product *product; /* optional */
    struct worker_areas areas;
};

static void pack_panel(const void *job, size_t task, int worker)
{
    const struct packing *p = job;
    const struct streamer *s = p->call->streamer;
    const struct weight_source *source = p->fed->source;
    const struct weight_piece *piece = &p->fed->piece;
    struct weight_rows rows = panel_rows(
        &source->shape, piece->matrix, piece->first + (int)task * PANEL_OUTPUTS, area_of(s->stored, worker));
    char *panel =
        p->to ? p->to + task * panel_bytes(p->call->device, &source->shape) : area_of(s->panels, worker);
    source->arrange(source->context, piece, &rows);
    panel_rows_pack(p->call->device, &source->shape, &rows, panel);
    if (!p->product)
        return;
    struct product product = *p->product;
    struct cpu_weight views[2];
    narrow_factor(product.factors, views, rows.first, rows.n, panel);
    product.matrix = 0;
    product.y += rows.first;
    products_run(&(struct call){p->call->device, .pool = s->alone},
                 (struct worker_areas){.first = area_of(p->areas, worker)}, &product, 1);
}

bool multiply_piece(const struct call *call, struct feed *feed, char *to, const struct product *product,
                    struct worker_areas areas)
{
    if (!feed_await(feed, call->failure)) {
        feed_clear(feed);
        return false;
    }
    const struct fed_piece *fed = feed_oldest(feed);
    pool_run(call->pool, CEIL_DIV((size_t)fed->piece.n, PANEL_OUTPUTS), pack_panel,
             &(struct packing){call, fed, to, product, areas});
    feed_drop(feed);
    return true;
}

bool pack_piece(const struct call *call, struct feed *feed, char *to)
{
    return multiply_piece(call, feed, to, NULL, (struct worker_areas){0});
}
