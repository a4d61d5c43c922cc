/* Linear layers, as lists of products. */
#include "backend/cpu/streaming/streamer.h"

static struct factor whole_factor(struct call *call, struct inputs *inputs, struct projection w,
                                  struct tensor x)
{
    return (struct factor){inputs_add(call, inputs, w.matrix, x, NULL, x.n_rows), w};
}

static void run_whole(struct call *call, const struct inputs *inputs, struct product *products,
                      const struct tensor *results, int count)
{
    const struct worker_areas areas = products_areas(call);
    if (call_is_measuring(call))
        return;
    for (int i = 0; i < count; i++) {
        products[i].n_rows = results[i].n_rows;
        products[i].y = f32_row(results[i], 0);
        products[i].y_stride = results[i].stride;
    }
    inputs_prepare(call, inputs);
    streamer_run_products(call, areas, products, count);
}

void cpu_linear(struct call *call, const void *record)
{
    const struct linear_op *op = record;
    struct inputs inputs = {0};
    struct product products[MAX_LINEAR_PARTS];
    struct tensor results[MAX_LINEAR_PARTS];
    int count = 0;
    for (; count < MAX_LINEAR_PARTS && op->parts[count].w.matrix; count++) {
        products[count] =
            (struct product){.factors = {whole_factor(call, &inputs, op->parts[count].w, op->x)}};
        results[count] = op->parts[count].y;
    }
    run_whole(call, &inputs, products, results, count);
}

void cpu_gated_linear(struct call *call, const void *record)
{
    const struct gated_linear_op *op = record;
    struct inputs inputs = {0};
    struct product product = {.activation = op->activation};
    product.factors[0] = whole_factor(call, &inputs, op->gate, op->x);
    product.factors[1] = whole_factor(call, &inputs, op->up, op->x);
    run_whole(call, &inputs, &product, &op->y, 1);
}

void cpu_head_linear(struct call *call, const void *record)
{
    const struct head_linear_op *op = record;
    const int n_heads = op->matrices->count;
    const int n_tokens = op->x.n_rows / n_heads;
    int32_t *by_head = call_take(call, (size_t)op->x.n_rows, sizeof *by_head);
    struct product *products = call_take(call, (size_t)n_heads, sizeof *products);
    struct inputs inputs = {0};
    const struct input *input = inputs_add(call, &inputs, op->matrices, op->x, by_head, op->x.n_rows);
    const struct worker_areas areas = products_areas(call);
    if (call_is_measuring(call))
        return;

    for (int head = 0; head < n_heads; head++) {
        for (int token = 0; token < n_tokens; token++)
            by_head[head * n_tokens + token] = token * n_heads + head;
        products[head] = (struct product){.factors = {{input, {.matrix = op->matrices}}},
                                          .matrix = head,
                                          .first_row = head * n_tokens,
                                          .n_rows = n_tokens,
                                          .y = f32_row(op->y, head),
                                          .y_stride = op->y.stride * n_heads};
    }
    inputs_prepare(call, &inputs);
    streamer_run_products(call, areas, products, n_heads);
}
