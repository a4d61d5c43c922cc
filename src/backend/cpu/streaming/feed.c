#include "backend/cpu/streaming/feed.h"

#include "base/alloc.h"
#include "base/clock.h"

static size_t skipped_bytes(const struct weight_extent *extent)
{
    return extent->offset % DISK_BLOCK_BYTES;
}

static size_t covering_bytes(const struct weight_extent *extent)
{
    return ROUND_UP(skipped_bytes(extent) + extent->size_bytes, DISK_BLOCK_BYTES);
}

static bool find_room(const struct feed *f, size_t size_bytes, size_t *start)
{
    *start = 0;
    if (f->count == 0)
        return true;
    const size_t taken = f->pieces[f->oldest].start;
    const size_t end = f->pieces[(f->oldest + f->count - 1) % MAX_FEED_PIECES].end;
    if (end <= taken || end + size_bytes <= f->window_bytes)
        *start = end;
    return *start > taken || *start + size_bytes <= taken;
}

bool feed_add(struct feed *f, const struct weight_source *source, int matrix, int first, int n)
{
    if (f->count == MAX_FEED_PIECES)
        return false;
    struct fed_piece *p = &f->pieces[(f->oldest + f->count) % MAX_FEED_PIECES];
    *p = (struct fed_piece){source, .piece = {matrix, first, .n = n}};
    source->locate(source->context, &p->piece);
    size_t size_bytes = p->piece.n_extents ? 0 : 1; /* so that a full ring differs from an empty one */
    for (int i = 0; i < p->piece.n_extents; i++)
        size_bytes += covering_bytes(&p->piece.extents[i]);
    assert(size_bytes <= f->window_bytes);
    if (!find_room(f, size_bytes, &p->start))
        return false;
    p->end = p->start + size_bytes;
    f->count++;

    char *to = f->window + p->start;
    for (int i = 0; i < p->piece.n_extents; to += p->reads[i++].size_bytes) {
        struct weight_extent *extent = &p->piece.extents[i];
        const struct watched_file *file = &f->disk->files[extent->fd];
        extent->bytes = to + skipped_bytes(extent);
        p->n_openings[i] = file->n_openings;
        p->reads[i] = (struct disk_read){file->fd, extent->offset - skipped_bytes(extent), to,
                                         .size_bytes = covering_bytes(extent)};
        disk_reader_start(f->disk->reader, &p->reads[i]);
    }
    return true;
}

const struct fed_piece *feed_oldest(const struct feed *f)
{
    return f->count ? &f->pieces[f->oldest] : NULL;
}

bool feed_is_ready(const struct feed *f)
{
    const struct fed_piece *p = &f->pieces[f->oldest];
    for (int i = 0; i < p->piece.n_extents; i++)
        if (!disk_reader_is_done(f->disk->reader, &p->reads[i]))
            return false;
    return true;
}

static void wait_for_reads(const struct feed *f)
{
    if (feed_is_ready(f))
        return;
    const double started_s = clock_seconds();
    const struct fed_piece *p = &f->pieces[f->oldest];
    for (int i = 0; i < p->piece.n_extents; i++)
        disk_reader_wait(f->disk->reader, &p->reads[i]);
    f->disk->counts->waited_s += clock_seconds() - started_s;
}

bool feed_await(struct feed *f, struct error *err)
{
    wait_for_reads(f);
    struct fed_piece *p = &f->pieces[f->oldest];
    for (int i = 0; i < p->piece.n_extents; i++) {
        const struct weight_extent *extent = &p->piece.extents[i];
        if (!watched_confirm(&f->disk->files[extent->fd], &p->reads[i],
                             skipped_bytes(extent) + extent->size_bytes, p->n_openings[i], err))
            return false;
    }
    return true;
}

void feed_drop(struct feed *f)
{
    wait_for_reads(f);
    const struct fed_piece *p = &f->pieces[f->oldest];
    for (int i = 0; i < p->piece.n_extents; i++)
        f->disk->counts->read_bytes += p->reads[i].done_bytes;
    f->oldest = (f->oldest + 1) % MAX_FEED_PIECES;
    f->count--;
}

void feed_clear(struct feed *f)
{
    while (f->count)
        feed_drop(f);
}
