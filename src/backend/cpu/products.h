/* The driver of all matrix products: linear layers, heads and experts are each a list of products.
 *
 * Inputs are prepared once, however many matrices read them. Then a task takes a block of rows and a run
 * of panels. It passes over the inputs a slice at a time, so that a panel's slice stays in the level 1
 * cache while the block's slice streams from level 2. With only a few rows there is nothing to reuse, and
 * a task reads each panel straight through. */
#pragma once

#include "backend/cpu/operators.h"

/* Rows in the form that one kernel wants. */
struct input {
    const struct gemm_kernel *kernel;
    struct tensor x;
    const int32_t *rows; /* row i is x[rows[i]]; NULL for x[i] */
    int n_rows;
    char *records;
    size_t group_bytes;
};

struct inputs {
    struct input list[MAX_LINEAR_PARTS];
    int count;
};

/* The input that `w` needs, made of `n_rows` rows of x. Matrices that need the same one share it, so all
 * calls on one set must name the same rows. */
const struct input *inputs_add(struct call *call, struct inputs *set, const struct weight *w, struct tensor x,
                               const int32_t *rows, int n_rows);
void inputs_prepare(const struct call *call, const struct inputs *set);

struct factor {
    const struct input *input;
    struct projection w;
};

/* y = first x, or activation(first x, second x) if there is a second. */
struct product {
    struct factor factors[2];
    struct activation activation;
    int matrix;            /* among the weight's `count` */
    int first_row, n_rows; /* of the input */
    float *y;              /* the result of `first_row` */
    size_t y_stride;

    /* Filled in by products_run. */
    int block_rows, n_blocks, task_panels;
    size_t first_task;
};

/* The memory that products_run works in. */
struct worker_areas products_areas(struct call *call);

void products_run(const struct call *call, struct worker_areas areas, struct product *products, int count);
