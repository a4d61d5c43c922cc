/* Bringing tokens and experts together.
 *
 * Within a tensor group every rank already has every token. Between data groups a token travels, once, to
 * each rank that has any of its experts, and comes back as their weighted sum. A rank talks only to those
 * with its own place in their tensor groups; a sum over its own then completes the result. */
#include "backend/cpu/exchange.h"
#include "backend/cpu/experts.h"

/* A traveller is one row: x, or on the way back y; then the token's experts, and their weights. */
struct travel {
    const struct experts_op *op;
    struct exchange exchange;
    struct tensor outgoing, incoming; /* by member, and then by token */
    int32_t *n_outgoing, *n_incoming; /* for each member */
    int32_t *seats;                   /* [member][token]: its row of `outgoing`, or -1 */
};

static struct routed_tokens travellers(const struct experts_op *op, struct tensor rows)
{
    const int k = op->experts.width;
    struct routed_tokens t = {.x = tensor_columns(rows, 0, op->x.width),
                              .experts = tensor_columns(rows, op->x.width, k),
                              .weights = tensor_columns(rows, op->x.width + k, k)};
    t.y = t.x;
    t.experts.type = DTYPE_I32;
    return t;
}

static void assign_seats(const struct travel *t)
{
    const struct tensor chosen = t->op->experts;
    for (int member = 0, n_seated = 0; member < t->op->places.data.size; member++) {
        const struct share held = experts_held(t->op->places, member);
        t->n_outgoing[member] = 0;
        for (int token = 0; token < chosen.n_rows; token++) {
            bool goes = false;
            for (int i = 0; i < chosen.width; i++)
                goes |= share_has(held, i32_row(chosen, token)[i]);
            t->seats[(size_t)member * chosen.n_rows + token] = goes ? n_seated++ : -1;
            t->n_outgoing[member] += goes;
        }
    }
}

static void board(const struct row_job *job, int token, int worker)
{
    (void)worker;
    const struct travel *t = job->op;
    const struct experts_op *op = t->op;
    const struct routed_tokens to = travellers(op, t->outgoing);
    for (size_t member = 0; member < (size_t)op->places.data.size; member++) {
        const int seat = t->seats[member * op->x.n_rows + token];
        if (seat < 0)
            continue;
        memcpy(f32_row(to.x, seat), f32_row(op->x, token), row_bytes(op->x));
        memcpy(i32_row(to.experts, seat), i32_row(op->experts, token), row_bytes(op->experts));
        memcpy(f32_row(to.weights, seat), f32_row(op->weights, token), row_bytes(op->weights));
    }
}

static void tell_counts(struct travel *t)
{
    const struct rank_group g = t->exchange.group;
    t->n_incoming[g.index] = t->n_outgoing[g.index];
    for (int member = 0; member < g.size; member++) {
        exchange_send(&t->exchange, member, &t->n_outgoing[member], sizeof(int32_t));
        exchange_receive(&t->exchange, member, &t->n_incoming[member], sizeof(int32_t));
    }
    exchange_run(&t->exchange);
}

/* Returns the rows that arrived. */
static struct tensor move_rows(struct exchange *x, struct tensor to, const int32_t *n_to, struct tensor from,
                               const int32_t *n_from)
{
    int n_sent = 0;
    int n_received = 0;
    for (int member = 0; member < x->group.size; n_sent += n_from[member], n_received += n_to[member++]) {
        if (member == x->group.index)
            memcpy(f32_row(to, n_received), f32_row(from, n_sent), n_to[member] * row_bytes(to));
        exchange_send(x, member, f32_row(from, n_sent), n_from[member] * row_bytes(from));
        exchange_receive(x, member, f32_row(to, n_received), n_to[member] * row_bytes(to));
    }
    exchange_run(x);
    return tensor_rows(to, 0, n_received);
}

static void sum_returns(const struct row_job *job, int token, int worker)
{
    (void)worker;
    const struct travel *t = job->op;
    const struct tensor y = t->op->y;
    memset(f32_row(y, token), 0, row_bytes(y));
    for (size_t member = 0; member < (size_t)t->op->places.data.size; member++) {
        const int seat = t->seats[member * y.n_rows + token];
        if (seat >= 0)
            job->vector->add_scaled(f32_row(y, token), f32_row(t->outgoing, seat), 1, y.width);
    }
}

static void run_everywhere(struct call *call, const struct experts_op *op)
{
    const struct rank_group g = op->places.data;
    const int width = op->x.width + 2 * op->experts.width;
    struct travel t = {.op = op, .exchange = exchange_take(call, g)};
    t.outgoing = call_take_tensor(call, g.size * op->x.n_rows, width);
    t.incoming = call_take_tensor(call, g.size * op->most_rows, width);
    t.n_outgoing = call_take(call, (size_t)g.size, sizeof(int32_t));
    t.n_incoming = call_take(call, (size_t)g.size, sizeof(int32_t));
    t.seats = call_take(call, (size_t)g.size * op->x.n_rows, sizeof(int32_t));
    struct pairs pairs;
    /* Guests take turns, unless each turn would read the experts again. */
    pairs_take(&pairs, call, op, experts_here(op), op->most_rows * (op->gate->is_streamed ? g.size : 1));
    if (call_is_measuring(call))
        return;

    assign_seats(&t);
    call_each_row(call, board, &t, NULL, op->x.n_rows, (size_t)width * g.size);
    tell_counts(&t);
    const struct tensor guests = move_rows(&t.exchange, t.incoming, t.n_incoming, t.outgoing, t.n_outgoing);
    pairs_run(&pairs, call, travellers(op, guests));
    move_rows(&t.exchange, t.outgoing, t.n_outgoing, guests, t.n_incoming);
    call_each_row(call, sum_returns, &t, NULL, op->y.n_rows, (size_t)width * g.size);
}

static void run_here(struct call *call, const struct experts_op *op)
{
    struct pairs pairs;
    pairs_take(&pairs, call, op, experts_here(op), op->x.n_rows);
    if (!call_is_measuring(call))
        pairs_run(&pairs, call, (struct routed_tokens){op->y, op->x, op->experts, op->weights});
}

void cpu_experts(struct call *call, const void *record)
{
    const struct experts_op *op = record;
    if (op->places.data.size > 1)
        run_everywhere(call, op);
    else
        run_here(call, op);
    if (!op->is_partial)
        cpu_all_reduce(call, &(struct all_reduce_op){op->y, op->places.tensor});
}
