/* Streamed matrices: multiplying by them a piece at a time, and looking up their rows. */
#include "backend/cpu/streaming/streamer.h"

/* A product's factors are cut alike. */
static int shared_piece_rows(const struct call *call, const struct streamed_weight *w)
{
    const int n_rows = piece_rows(call->streamer, call->device, w);
    return w->partner ? MIN(n_rows, piece_rows(call->streamer, call->device, w->partner)) : n_rows;
}

static void read_ahead(const struct call *call)
{
    struct streamer *s = call->streamer;
    for (struct next_piece *at = &s->lookahead; at->weight;) {
        const struct streamed_weight *w = at->weight;
        const int n = MIN(shared_piece_rows(call, w), w->source.shape.n_outputs - at->first);
        if (!feed_add(&s->ahead, at->at_partner ? &w->partner->source : &w->source, at->matrix, at->first, n))
            return;
        at->at_partner = w->partner && !at->at_partner;
        if (at->at_partner || (at->first += n) < w->source.shape.n_outputs)
            continue;
        at->first = 0;
        if (++at->matrix == w->source.shape.count)
            *at = (struct next_piece){.weight = w->successor};
    }
}

/* What was read ahead is dropped if the order has changed, as it does between pictures and text. */
static void begin_weight(const struct call *call, struct streamed_weight *w, struct streamed_weight *partner)
{
    struct streamer *s = call->streamer;
    const struct fed_piece *oldest = feed_oldest(&s->ahead);
    if (!oldest || oldest->source != &w->source || w->partner != partner) {
        feed_clear(&s->ahead);
        s->lookahead = (struct next_piece){.weight = w};
    }
    if (s->last_used)
        s->last_used->successor = w;
    s->last_used = w;
    w->partner = partner;
    read_ahead(call);
}

/* Narrows a factor to a part, which is packed in `room` if it is streamed. */
static bool take_factor(const struct call *call, struct factor *f, struct cpu_weight views[2], char *room,
                        struct weight_piece part)
{
    const struct weight *w = f->w.matrix;
    if (w->is_streamed && !pack_piece(call, &call->streamer->ahead, room))
        return false;
    read_ahead(call);
    narrow_factor(f, views, part.first, part.n,
                  w->is_streamed ? room
                                 : (char *)weight_panel(f->input->kernel->format, w, part.matrix,
                                                        part.first / PANEL_OUTPUTS));
    return true;
}

static void run_in_pieces(const struct call *call, struct worker_areas areas, const struct product *whole)
{
    struct streamed_weight *first = as_streamed(whole->factors[0].w.matrix);
    struct streamed_weight *second = as_streamed(whole->factors[1].w.matrix);
    struct streamed_weight *lead = first ? first : second;
    if (whole->matrix == 0)
        begin_weight(call, lead, first ? second : NULL);
    const int n_outputs = lead->source.shape.n_outputs;
    const int most = shared_piece_rows(call, lead);
    for (int at = 0; at < n_outputs; at += most) {
        if (whole->n_rows <= FEW_STREAMED_ROWS && !whole->factors[1].input) {
            if (!multiply_piece(call, &call->streamer->ahead, NULL, whole, areas))
                return;
            read_ahead(call);
            continue;
        }
        const struct weight_piece part = {whole->matrix, at, .n = MIN(most, n_outputs - at)};
        struct product product = *whole;
        struct cpu_weight views[2][2];
        for (int i = 0; i < 2 && product.factors[i].input; i++)
            if (!take_factor(call, &product.factors[i], views[i], call->streamer->packed[i], part))
                return;
        product.matrix = 0;
        product.y += at;
        products_run(call, areas, &product, 1);
    }
}

void streamer_run_products(const struct call *call, struct worker_areas areas, struct product *products,
                           int count)
{
    int n_resident = 0;
    for (const struct product *p = products; p < products + count; p++) {
        if (!as_streamed(p->factors[0].w.matrix) && !as_streamed(p->factors[1].w.matrix))
            products[n_resident++] = *p;
        else if (p->n_rows && !call_has_failed(call))
            run_in_pieces(call, areas, p);
    }
    products_run(call, areas, products, n_resident);
}

/* The next of the step's rows, from `row` on, whose id the table has. */
static int next_in_table(const struct embed_op *op, int row)
{
    while (row < op->y.n_rows &&
           !share_has((struct share){op->first_id, op->table->n_outputs}, *i32_row(op->ids, row)))
        row++;
    return row;
}

/* A row is packed like any other, since a resident table would have rounded it. */
void streamer_look_up(const struct call *call, const struct embed_op *op)
{
    struct streamer *s = call->streamer;
    const struct weight_source *source = &as_streamed(op->table)->source;
    char *panel = area_of(s->panels, 0);
    int to_read = next_in_table(op, 0);
    for (int row = to_read; row < op->y.n_rows && !call_has_failed(call); row = next_in_table(op, row + 1)) {
        while (to_read < op->y.n_rows &&
               feed_add(&s->demanded, source, 0, *i32_row(op->ids, to_read) - op->first_id, 1))
            to_read = next_in_table(op, to_read + 1);
        if (!feed_await(&s->demanded, call->failure))
            break;
        const struct weight_piece *piece = &feed_oldest(&s->demanded)->piece;
        struct weight_rows rows = {.first = piece->first, .n = 1, .values = area_of(s->stored, 0)};
        source->arrange(source->context, piece, &rows);
        panel_rows_pack(call->device, op->table, &rows, panel);
        panel_unpack_output(f32_row(op->y, row), weight_format(call->device, op->table), panel, 0,
                            op->y.width);
        feed_drop(&s->demanded);
    }
    feed_clear(&s->demanded);
}
