#include "backend/cpu/experts.h"

#include "backend/cpu/streaming/streamer.h"

void pairs_take(struct pairs *p, struct call *call, const struct experts_op *op, struct share held,
                int most_rows)
{
    const int n = most_rows * MIN(op->experts.width, held.n);
    *p = (struct pairs){.op = op, .held = held, .capacity = n};
    p->ends = call_take(call, (size_t)held.n, sizeof(int32_t));
    p->tokens = call_take(call, (size_t)n, sizeof(int32_t));
    p->places = call_take(call, (size_t)n, sizeof(int32_t));
    p->starts = call_take(call, (size_t)n, sizeof(int32_t));
    const bool is_streamed = op->gate->is_streamed;
    const int n_running = is_streamed ? MIN(n, most_rows + STREAMED_BATCH_PAIRS) : n;
    p->batch_tokens = is_streamed ? call_take(call, (size_t)n_running, sizeof(int32_t)) : p->tokens;
    p->inner = call_take_tensor(call, n_running, op->gate->n_outputs);
    p->ups = call_take_tensor(call, is_streamed ? FEW_STREAMED_ROWS : 0, op->up->n_outputs);
    p->results = call_take_tensor(call, n, op->down->n_outputs);
    p->gate = (struct factor){inputs_add(call, &p->outer_inputs, op->gate, op->x, p->batch_tokens, n_running),
                              {.matrix = op->gate}};
    p->up = (struct factor){inputs_add(call, &p->outer_inputs, op->up, op->x, p->batch_tokens, n_running),
                            {.matrix = op->up}};
    p->down = (struct factor){inputs_add(call, &p->inner_inputs, op->down, p->inner, NULL, n_running),
                              {.matrix = op->down}};
    p->products = call_take(call, (size_t)held.n, sizeof *p->products);
    p->areas = products_areas(call);
}

/* Takes as many of the first tokens as there is room for, and returns their number. */
static int sort_pairs(const struct pairs *p, struct tensor chosen)
{
    memset(p->ends, 0, p->held.n * sizeof *p->ends);
    int n_tokens = 0;
    for (int n_pairs = 0;
         n_tokens < MIN(chosen.n_rows, p->capacity) && n_pairs + MIN(chosen.width, p->held.n) <= p->capacity;
         n_tokens++) {
        p->starts[n_tokens] = n_pairs;
        for (const int32_t *e = i32_row(chosen, n_tokens), *end = e + chosen.width; e < end; e++) {
            if (share_has(p->held, *e)) {
                p->ends[*e - p->held.first]++;
                n_pairs++;
            }
        }
    }
    for (int e = 0, start = 0; e < p->held.n; e++) {
        const int count = p->ends[e];
        p->ends[e] = start; /* it moves to the end as the pairs are placed */
        start += count;
    }
    for (int token = 0, at = 0; token < n_tokens; token++) {
        for (const int32_t *e = i32_row(chosen, token), *end = e + chosen.width; e < end; e++) {
            if (share_has(p->held, *e)) {
                p->places[at] = p->ends[*e - p->held.first]++;
                p->tokens[p->places[at++]] = token;
            }
        }
    }
    return n_tokens;
}

void pairs_prepare(const struct call *call, struct inputs *inputs, struct tensor x, int n_pairs)
{
    for (int i = 0; i < inputs->count; i++) {
        inputs->list[i].x = x;
        inputs->list[i].n_rows = n_pairs;
    }
    inputs_prepare(call, inputs);
}

/* Runs a copy of `pattern` for each expert that has tokens. */
static void run_products(const struct pairs *p, const struct call *call, struct inputs *inputs,
                         struct tensor x, struct product pattern, struct tensor y)
{
    pairs_prepare(call, inputs, x, p->ends[p->held.n - 1]);
    int count = 0;
    for (int e = 0, start = 0; e < p->held.n; start = p->ends[e++]) {
        pattern.matrix = e;
        pattern.first_row = start;
        pattern.n_rows = p->ends[e] - start;
        pattern.y = f32_row(y, start);
        pattern.y_stride = y.stride;
        if (pattern.n_rows)
            p->products[count++] = pattern;
    }
    products_run(call, p->areas, p->products, count);
}

static void combine_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct routed_tokens *t = job->op;
    const struct pairs *p = job->extra;
    const int32_t *place = p->places + p->starts[row];
    float *y = f32_row(t->y, row);
    memset(y, 0, row_bytes(t->y));
    for (int i = 0; i < t->experts.width; i++)
        if (share_has(p->held, i32_row(t->experts, row)[i]))
            job->vector->add_scaled(y, f32_row(p->results, *place++), f32_row(t->weights, row)[i],
                                    t->y.width);
}

static struct tensor rows_after(struct tensor t, int n)
{
    return tensor_rows(t, n, t.n_rows - n);
}

void pairs_run(struct pairs *p, const struct call *call, struct routed_tokens t)
{
    while (t.x.n_rows > 0) {
        const int n = sort_pairs(p, t.experts);
        if (p->op->gate->is_streamed) {
            streamer_run_experts(call, p, t);
        } else {
            run_products(p, call, &p->outer_inputs, t.x,
                         (struct product){.factors = {p->gate, p->up}, .activation = p->op->activation},
                         p->inner);
            run_products(p, call, &p->inner_inputs, p->inner, (struct product){.factors = {p->down}},
                         p->results);
        }
        call_each_row(call, combine_row, &t, p, n, (size_t)t.y.width * t.experts.width);
        t = (struct routed_tokens){rows_after(t.y, n), rows_after(t.x, n), rows_after(t.experts, n),
                                   rows_after(t.weights, n)};
    }
}
