/* Usage: check_selection FOLDER OPTIONS BODY.json
 * Runs a Chat Completions body on the CPU, and compares the positions that each sparse layer selects for the
 * prompt's last token with a full sort of that token's scores, computed here in f64. OPTIONS is a JSON object
 * of a server's flags; with that server's `cache_dir`, only the prompt's end is computed. Prints JSON. */
#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "request/answer.h"

struct scored {
    double score;
    double rounding; /* the most by which f32 could miss it */
    int position;
};

/* The back end's hooks have no room for a context. */
static struct {
    struct backend *(*open)(const struct device *, struct fabric *, const struct place *, struct error *);
    void (*queue)(struct stream *, enum op_kind, const void *);
    int position;
    json_t *layers;
} watch;

static const void *row_of(struct tensor t, size_t row)
{
    return (const char *)t.memory + t.offset_bytes + row * t.stride * dtype_bytes(t.type);
}

static double value_at(const void *values, enum dtype type, int i)
{
    if (dtype_is_scaled(type))
        return type == DTYPE_I8 ? ((const int8_t *)values)[i] : ((const int16_t *)values)[i];
    float value;
    widen_to_f32(&value, (const char *)values + i * dtype_bytes(type), type, 1);
    return value;
}

/* The queries of one row, as the device multiplies them. */
static double *read_queries(const struct index_topk_op *op, int row, enum arithmetic arithmetic)
{
    const int width = op->keys.width;
    double *queries = xcalloc((size_t)op->queries.width, sizeof *queries);
    int16_t *codes = xcalloc((size_t)width, sizeof *codes);
    for (int at = 0; at < op->queries.width; at += width) {
        const float *head = (const float *)row_of(op->queries, (size_t)row) + at;
        const double scale = bf16_to_f32(narrow_to_scaled(codes, head, DTYPE_I16, (size_t)width));
        for (int i = 0; i < width; i++)
            queries[at + i] = arithmetic == IN_I16    ? scale * codes[i]
                              : arithmetic == IN_BF16 ? bf16_to_f32(f32_to_bf16(head[i]))
                                                      : head[i];
    }
    free(codes);
    return queries;
}

static struct scored score_key(const struct index_topk_op *op, const double *queries, const float *weights,
                               size_t cache_row, bool has_exact_sums)
{
    const struct tensor keys = op->keys;
    const double scale = keys.scales ? value_at(row_of(*keys.scales, cache_row), DTYPE_BF16, 0) : 1;
    struct scored s = {0};
    for (int head = 0; head < op->weights.width; head++) {
        double product = 0, magnitude = 0;
        for (int i = 0; i < keys.width; i++) {
            const double term =
                queries[head * keys.width + i] * scale * value_at(row_of(keys, cache_row), keys.type, i);
            product += term;
            magnitude += fabs(term);
        }
        const double sum_error = has_exact_sums ? 0 : keys.width * 0x1p-24 * magnitude;
        s.score += weights[head] * fmax(0, product);
        if (product + sum_error > 0)
            s.rounding +=
                fabsf(weights[head]) * (sum_error + (op->weights.width + 4) * 0x1p-24 * fabs(product));
    }
    return s;
}

static int compare_ranks(const void *left, const void *right)
{
    const struct scored *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->position - b->position;
}

/* A position on the wrong side of the cut is a near tie if rounding could have swapped it with the nearest
 * on the other side. */
static json_t *compare(const struct scored *sorted, int n, const int32_t *selection, int k)
{
    bool *is_selected = xcalloc((size_t)n, sizeof *is_selected);
    int n_selected = 0, n_near_ties = 0, n_wrong = 0;
    for (const int32_t *at = selection; at < selection + k; at++) {
        if (*at >= 0 && *at < n && !is_selected[*at]) {
            is_selected[*at] = true;
            n_selected++;
        }
    }
    for (int rank = 0; rank < n; rank++) {
        const struct scored own = sorted[rank], rival = sorted[rank < k ? k : k - 1];
        if (is_selected[own.position] != (rank < k))
            ++*(fabs(own.score - rival.score) < own.rounding + rival.rounding ? &n_near_ties : &n_wrong);
    }
    free(is_selected);
    return json_pack("{s:i, s:i, s:i, s:i, s:i, s:f, s:f}", "keys", n, "top_k", k, "selected", n_selected,
                     "near_ties", n_near_ties, "wrong", n_wrong, "best_score", sorted[0].score, "least_score",
                     sorted[k - 1].score);
}

static json_t *check_row(const struct index_topk_op *op, const struct batch_sequence *part,
                         enum arithmetic arithmetic)
{
    const int row = part->first_row + watch.position - part->position, n = watch.position + 1;
    const int32_t *pages = (const int32_t *)row_of(op->batch->pages, 0) + part->first_page;
    double *queries = read_queries(op, row, arithmetic);
    struct scored *scores = xcalloc((size_t)n, sizeof *scores);
    for (int position = 0; position < n; position++) {
        const size_t cache_row = (size_t)pages[position / PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS;
        scores[position] =
            score_key(op, queries, row_of(op->weights, (size_t)row), cache_row, arithmetic == IN_I16);
        scores[position].position = position;
    }
    qsort(scores, (size_t)n, sizeof *scores, compare_ranks);
    json_t *result = compare(scores, n, row_of(op->selection, (size_t)row), op->selection.width);
    free(scores);
    free(queries);
    return result;
}

/* The CPU has run an operator when it returns. */
static void queue_and_check(struct stream *s, enum op_kind kind, const void *record)
{
    watch.queue(s, kind, record);
    const struct index_topk_op *op = record;
    if (kind != OP_INDEX_TOPK || watch.position < op->selection.width)
        return;
    const struct batch_sequence *part = row_of(op->batch->sequences, (size_t)op->batch->sequences.n_rows - 1);
    if (part->position + part->n_rows == watch.position + 1)
        json_array_append_new(watch.layers, check_row(op, part, s->backend->device->index_arithmetic));
}

static struct backend *open_watched(const struct device *d, struct fabric *fabric, const struct place *place,
                                    struct error *err)
{
    struct backend *b = watch.open(d, fabric, place, err);
    if (b) {
        watch.queue = b->queue;
        b->queue = queue_and_check;
    }
    return b;
}

static bool run(struct service *s, const json_t *body, struct error *err)
{
    bool ok = true;
    struct request r;
    struct answer answer = {0};
    request_init(&r, s, &(struct json_fields){.object = body, .code = ERR_INVALID, .ok = &ok, .err = err});
    r.max_tokens = r.n_choices = 1;
    ok = ok && request_set_chat(&r, s, body, err);
    watch.position = (int)r.prompt.count - 1;
    watch.open = s->device->open;
    s->device->open = open_watched;
    ok = ok && service_start(s, err) && answer_request(&answer, s, &r, NULL, NULL, err);
    if (ok) {
        json_t *result =
            json_pack("{s:I, s:O}", "computed_tokens",
                      (json_int_t)engine_stats(s->engine).total_computed_tokens, "layers", watch.layers);
        json_dumpf(result, stdout, 0);
        json_decref(result);
    }
    answer_free(&answer);
    request_free(&r);
    return ok;
}

int main(int argc, char **argv)
{
    json_t *flags = argc == 4 ? json_loads(argv[2], 0, NULL) : NULL;
    if (!flags) {
        fputs("usage: check_selection FOLDER OPTIONS BODY.json\n", stderr);
        return 2;
    }
    struct error err;
    bool ok = true;
    const struct service_options options = service_options_read_serving(
        &(struct json_fields){.object = flags, .code = ERR_USAGE, .ok = &ok, .err = &err});
    ok = ok && ((options.device.kind == DEVICE_CPU && layout_ranks(&options.layout) == 1) ||
                error_set(&err, ERR_USAGE, "only one rank on the CPU can be watched"));
    json_t *body = ok ? json_read_object(argv[3], &err) : NULL;
    struct service *s = body ? service_open(argv[1], &options, &err) : NULL;
    watch.layers = json_array();
    ok = s && run(s, body, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    service_close(s);
    json_decref(watch.layers);
    json_decref(body);
    json_decref(flags);
    return !ok;
}
