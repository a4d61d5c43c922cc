/* Reads the result of `cairn profile --json`. */
#include "backend/count/cost.h"
#include "base/alloc.h"
#include "base/stored_format.h"
#include "plan/planner/speeds.h"

static const double HUGE_FIGURE = 1e24;

static double figure(const struct json_fields *f, const char *key, double least)
{
    json_field_require(f, key);
    return json_field_number(f, key, least, least, HUGE_FIGURE);
}

static size_t count_items(const struct json_fields *f, const char *key)
{
    const size_t count = json_array_size(json_field_array(f, key));
    if (count == 0)
        json_field_fail(f, key, "is missing, or empty");
    return count;
}

static void read_ceilings(struct calibration *c, const struct json_fields *f)
{
    static const char *const names[ARITHMETICS] = {"f32", "bf16", "i16", "i8"};
    c->n_ranks = (int)MIN(count_items(f, "ceilings"), MAX_RANKS);
    for (int rank = 0; rank < c->n_ranks && *f->ok; rank++) {
        const struct json_fields row = json_field_item(f, "ceilings", (size_t)rank);
        const struct json_fields rates = json_field_object(&row, "operations_per_s");
        c->ceilings.bytes_per_s += figure(&row, "bytes_per_s", 1) / c->n_ranks;
        for (enum arithmetic a = 0; a < ARITHMETICS; a++)
            c->ceilings.operations_per_s[a] += figure(&rates, names[a], 1) / c->n_ranks;
    }
}

/* An operator that this version does not know is passed over. */
static void read_operator(struct calibration *c, const struct json_fields *row)
{
    json_field_require(row, "phase");
    const int step = json_field_choice(row, "phase", 0, (const char *const[]){"prefill", "decode", NULL});
    const char *name = json_field_string(row, "name", "");
    struct measured_op m = {.n_calls = figure(row, "calls", 0) / c->n_ranks};
    m.time_s = figure(row, "time_s", 0);
    m.size_bytes = figure(row, "bytes", 0) / c->n_ranks;
    const double work_s =
        m.time_s - figure(row, "waiting_s", 0) - json_field_number(row, "disk_s", 0, 0, HUGE_FIGURE);
    m.work_s = MAX(0, work_s);
    m.memory_s = m.work_s * figure(row, "memory_share", 0);
    m.arithmetic_s = m.work_s * figure(row, "arithmetic_share", 0);
    for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
        if (strcmp(op_name(kind), name) == 0)
            c->ops[step][kind] = m;
}

enum { NEWEST_PROFILE = 1 };

bool calibration_read(const char *path, struct calibration *out, struct error *err)
{
    json_t *json = stored_format_read(path, "version", NEWEST_PROFILE, err);
    if (!json && err->code == ERR_UNSUPPORTED)
        return false;
    bool ok = json != NULL;
    const struct json_fields f = {.object = json, .code = ERR_USAGE, .ok = &ok, .err = err};
    *out = (struct calibration){0};
    json_field_require(&f, "version");
    json_field_int(&f, "version", 1, 1, NEWEST_PROFILE);
    out->is_of_npu =
        strchr(json_field_string(&f, "kernels", ""), '/') != NULL; /* the chip, then its fusions */
    out->n_threads = (int)json_field_int(&f, "threads", 0, 1, INT32_MAX);
    read_ceilings(out, &f);
    const size_t n_rows = count_items(&f, "operators");
    for (size_t i = 0; i < n_rows && ok; i++) {
        const struct json_fields row = json_field_item(&f, "operators", i);
        read_operator(out, &row);
    }
    json_decref(json);
    if (!ok) {
        err->code = ERR_USAGE;
        error_prefix(
            err, "--profile takes a file of what `cairn profile MODEL --json` prints, but %s is none", path);
    }
    return ok;
}
