#include "backend/cpu/products.h"

enum {
    STREAMING_ROWS = 2, /* up to these, a product waits for memory and not for arithmetic */
    STREAM_AHEAD_BYTES = 2048,
    STORE_AHEAD_PANELS = 16,
    MAX_BLOCK_ROWS = 264, /* a multiple of every kernel's tile */
    MIN_BLOCK_ROWS = 48,
    MAX_TASK_PANELS = 8,
    TASKS_PER_WORKER = 16, /* enough that none waits long for the last */
    PANEL_SUMS = MAX_BLOCK_ROWS * PANEL_OUTPUTS,
    /* Keeps the groups of a long input from all falling in the same sets of the cache. */
    GROUP_SKEW_BYTES = 25 * CACHE_LINE_BYTES,
};

const struct input *inputs_add(struct call *call, struct inputs *set, const struct weight *w, struct tensor x,
                               const int32_t *rows, int n_rows)
{
    assert(x.width == w->n_inputs);
    const struct gemm_kernel *kernel = weight_kernel(call->device, w);
    for (int i = 0; i < set->count; i++)
        if (set->list[i].kernel == kernel)
            return &set->list[i];
    struct input *in = &set->list[set->count++];
    *in = (struct input){.kernel = kernel, .x = x, .rows = rows, .n_rows = n_rows};
    in->group_bytes = n_rows * gemm_record_bytes(kernel->input);
    if (n_rows >= 16)
        in->group_bytes = ROUND_UP(in->group_bytes, 4096) + GROUP_SKEW_BYTES;
    in->records = call_take(call, CEIL_DIV((size_t)x.width, GROUP_INPUTS), in->group_bytes);
    return in;
}

static void prepare_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct inputs *set = job->op;
    for (const struct input *in = set->list; in < set->list + set->count; in++)
        in->kernel->prepare(in->records + row * gemm_record_bytes(in->kernel->input), in->group_bytes,
                            f32_row(in->x, in->rows ? in->rows[row] : row), in->x.width, in->kernel->format);
}

void inputs_prepare(const struct call *call, const struct inputs *set)
{
    call_each_row(call, prepare_row, set, NULL, set->list[0].n_rows,
                  (size_t)set->list[0].x.width * set->count);
}

struct worker_areas products_areas(struct call *call)
{
    return call_take_each(call, (size_t)MAX_TASK_PANELS * PANEL_SUMS, sizeof(float));
}

/* A block of a product's rows, and a run of its panels. */
struct task {
    const struct product *product;
    int first_row, n_rows; /* within the product */
    int first_panel, n_panels;
};

static int count_factors(const struct product *p)
{
    return p->factors[1].input ? 2 : 1;
}

static int count_panels(const struct product *p)
{
    return CEIL_DIV(p->factors[0].w.matrix->n_outputs, PANEL_OUTPUTS);
}

/* Fills `sums`, which is [panel][row][output]. */
static void multiply(float *sums, const struct task *t, const struct factor *f)
{
    const struct gemm_kernel *kernel = f->input->kernel;
    const size_t group_bytes = panel_group_bytes(kernel->format);
    const size_t panel_bytes = weight_panel_bytes(kernel->format, f->w.matrix);
    const char *panels = weight_panel(kernel->format, f->w.matrix, t->product->matrix, t->first_panel);
    const char *records =
        f->input->records + (t->product->first_row + t->first_row) * gemm_record_bytes(kernel->input);
    const int n_groups = (int)(panel_bytes / group_bytes);
    const bool streaming = t->n_rows <= STREAMING_ROWS;
    const int most_groups = gemm_slice_groups(kernel);
    const int slice = streaming ? n_groups : CEIL_DIV(n_groups, CEIL_DIV(n_groups, most_groups));

    for (int group = 0; group < n_groups; group += slice) {
        for (int panel = 0; panel < t->n_panels; panel++) {
            const char *w = panels + panel * panel_bytes + group * group_bytes;
            const char *next = panel + 1 < t->n_panels    ? w + panel_bytes
                               : group + slice < n_groups ? panels + (group + slice) * group_bytes
                                                          : panels + t->n_panels * panel_bytes;
            kernel->run(&(struct gemm_block){.y = sums + (size_t)panel * t->n_rows * PANEL_OUTPUTS,
                                             .y_stride = PANEL_OUTPUTS,
                                             .accumulate = group > 0,
                                             .x = records + group * f->input->group_bytes,
                                             .x_group_bytes = f->input->group_bytes,
                                             .w = w,
                                             .n_rows = t->n_rows,
                                             .n_groups = MIN(slice, n_groups - group),
                                             .ahead = streaming ? w + STREAM_AHEAD_BYTES : next});
        }
    }
}

static int panel_outputs(const struct task *t, int panel)
{
    return MIN(PANEL_OUTPUTS,
               t->product->factors[0].w.matrix->n_outputs - (t->first_panel + panel) * PANEL_OUTPUTS);
}

static void add_bias(const struct vector_kernels *vector, float *sums, const struct task *t,
                     const float *bias)
{
    for (int panel = 0; panel < t->n_panels; panel++)
        for (int row = 0; row < t->n_rows; row++, sums += PANEL_OUTPUTS)
            vector->add_scaled(sums, bias + (size_t)(t->first_panel + panel) * PANEL_OUTPUTS, 1,
                               panel_outputs(t, panel));
}

static void store(const float *sums, const struct task *t)
{
    const struct product *p = t->product;
    const size_t rows_ahead = CEIL_DIV((size_t)STORE_AHEAD_PANELS, t->n_panels);
    for (size_t row = 0; row < (size_t)t->n_rows; row++) {
        float *y = p->y + (t->first_row + row) * p->y_stride + (size_t)t->first_panel * PANEL_OUTPUTS;
        for (int panel = 0; panel < t->n_panels; panel++, y += PANEL_OUTPUTS) {
            const float *from = sums + ((size_t)panel * t->n_rows + row) * PANEL_OUTPUTS;
            const int n = panel_outputs(t, panel);
            /* No hardware guesses the rows, and stores would wait for them one at a time. */
            for (size_t at = 0; at < PANEL_OUTPUTS && row + rows_ahead < (size_t)t->n_rows;
                 at += CACHE_LINE_BYTES / sizeof *y)
                __builtin_prefetch(y + rows_ahead * p->y_stride + at, 1);
            if (n == PANEL_OUTPUTS) /* a constant size needs no call */
                memcpy(y, from, PANEL_OUTPUTS * sizeof *y);
            else
                memcpy(y, from, n * sizeof *y);
        }
    }
}

struct products_job {
    const struct product *products;
    int count;
    struct worker_areas areas;
    const struct vector_kernels *vector;
};

static struct task find_task(const struct products_job *job, size_t number)
{
    int low = 0;
    for (int high = job->count; high - low > 1;) {
        const int middle = (low + high) / 2;
        if (job->products[middle].first_task <= number)
            low = middle;
        else
            high = middle;
    }
    const struct product *p = &job->products[low];
    number -= p->first_task;
    struct task t = {.product = p,
                     .first_row = (int)(number % p->n_blocks) * p->block_rows,
                     .first_panel = (int)(number / p->n_blocks) * p->task_panels};
    t.n_rows = MIN(p->block_rows, p->n_rows - t.first_row);
    t.n_panels = MIN(p->task_panels, count_panels(p) - t.first_panel);
    return t;
}

static void run_task(const void *argument, size_t number, int worker)
{
    const struct products_job *job = argument;
    const struct task t = find_task(job, number);
    const struct product *p = t.product;
    const int n_sums = t.n_panels * t.n_rows * PANEL_OUTPUTS;
    float *sums = area_of(job->areas, worker);
    for (int i = 0; i < count_factors(p); i++) {
        float *own = sums + (size_t)i * n_sums;
        multiply(own, &t, &p->factors[i]);
        if (p->factors[i].w.bias)
            add_bias(job->vector, own, &t, vector_values(p->factors[i].w.bias));
    }
    if (count_factors(p) == 2)
        job->vector->glu(sums, sums, sums + n_sums,
                         (struct glu_caps){p->activation.gate_cap, p->activation.up_cap}, n_sums);
    store(sums, &t);
}

/* Returns the number of blocks times panels. */
static size_t cut_rows(struct product *products, int count, int most_rows)
{
    size_t n_pieces = 0;
    for (struct product *p = products; p < products + count; p++) {
        const int even_rows = CEIL_DIV(p->n_rows, CEIL_DIV(p->n_rows, most_rows));
        p->block_rows = ROUND_UP(even_rows, p->factors[0].input->kernel->tile_rows);
        p->n_blocks = CEIL_DIV(p->n_rows, p->block_rows);
        n_pieces += (size_t)p->n_blocks * count_panels(p);
    }
    return n_pieces;
}

void products_run(const struct call *call, struct worker_areas areas, struct product *products, int count)
{
    if (count == 0 || products[0].n_rows == 0)
        return;
    /* Each block unpacks the weights anew, so blocks are smaller only where workers would want for tasks. */
    size_t n_pieces = cut_rows(products, count, MAX_BLOCK_ROWS);
    for (int rows = MAX_BLOCK_ROWS / 2;
         rows >= MIN_BLOCK_ROWS && n_pieces < (size_t)call_workers(call) * TASKS_PER_WORKER / 4; rows /= 2)
        n_pieces = cut_rows(products, count, rows);
    const size_t fair_panels = MAX(1, n_pieces / ((size_t)call_workers(call) * TASKS_PER_WORKER));
    size_t n_tasks = 0;
    for (struct product *p = products; p < products + count; p++) {
        p->task_panels = (int)MIN(fair_panels, (size_t)(MAX_TASK_PANELS / count_factors(p)));
        p->first_task = n_tasks;
        n_tasks += (size_t)p->n_blocks * CEIL_DIV(count_panels(p), p->task_panels);
    }
    pool_run(call->pool, n_tasks, run_task,
             &(struct products_job){products, count, areas, call->device->vector});
}
