/* The weight table: filling it, and checking it against a checkpoint. */
#include "model/weights.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/buffer.h"

void weights_scope(struct weight_table *t, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(t->scope, sizeof t->scope, format, args);
    va_end(args);
}

void weights_add(struct weight_table *t, struct weight_spec spec)
{
    spec.name = xasprintf("%s%s", t->scope, spec.name);
    if (spec.other)
        spec.other = xasprintf("%s%s", spec.n_experts ? "" : t->scope, spec.other);
    const bool mxfp4 = spec.n_experts && t->random_experts_are_mxfp4 && spec.n_inputs % MXFP4_RUN == 0;
    const enum dtype type = spec.use == WEIGHT_VECTOR ? DTYPE_F32 : mxfp4 ? DTYPE_U8 : t->random_type;
    const struct weight shape = {
        MAX(1, spec.n_experts + spec.n_heads), spec.n_outputs, spec.n_inputs, type, spec.use,
        .is_experts = spec.n_experts > 0};
    t->entries = xgrow(t->entries, &t->capacity, t->count + 1, sizeof *t->entries);
    t->entries[t->count] = (struct weight_entry){
        .spec = spec, .shape = shape, .owner = t->owner, .part = t->part, .table = t, .seed = t->count};
    t->count++;
}

static void add_named(struct weight_table *t, const char *name, const char *suffix, struct weight_spec spec)
{
    char *whole = xasprintf("%s.%s", name, suffix);
    spec.name = whole;
    weights_add(t, spec);
    free(whole);
}

void weights_add_matrix(struct weight_table *t, const struct weight **handle, const char *name, int n_outputs,
                        int n_inputs, enum weight_use use)
{
    add_named(
        t, name, "weight",
        (struct weight_spec){.handle = handle, .n_outputs = n_outputs, .n_inputs = n_inputs, .use = use});
}

void weights_add_gain(struct weight_table *t, const struct weight **handle, const char *name, int width)
{
    add_named(
        t, name, "weight",
        (struct weight_spec){
            .handle = handle, .n_outputs = 1, .n_inputs = width, .use = WEIGHT_VECTOR, .is_gain = true});
}

void weights_add_bias(struct weight_table *t, const struct weight **handle, const char *name, int width)
{
    add_named(
        t, name, "bias",
        (struct weight_spec){.handle = handle, .n_outputs = 1, .n_inputs = width, .use = WEIGHT_VECTOR});
}

void weights_add_linear(struct weight_table *t, struct linear_spec l)
{
    add_named(t, l.name, "weight",
              (struct weight_spec){&l.handles->matrix, NULL, l.n_outputs, l.n_inputs, l.use,
                                   .outputs = l.outputs, .inputs = l.inputs});
    if (l.with_bias)
        add_named(t, l.name, "bias",
                  (struct weight_spec){&l.handles->bias, NULL, 1, l.n_outputs, WEIGHT_VECTOR,
                                       .inputs = l.outputs, .is_addend = l.inputs.rule != CUT_NONE});
}

void weights_add_projection(struct weight_table *t, struct projection *p, const char *name, int n_outputs,
                            int n_inputs, bool with_bias)
{
    weights_add_linear(t, (struct linear_spec){p, name, n_outputs, n_inputs, .with_bias = with_bias});
}

/* A matrix's rows or columns may span several dimensions, as a convolution's do. Dimensions of one do not
 * change the bytes, and publishers differ over them. */
static bool has_shape(const struct stored_tensor *tensor, uint64_t rows, uint64_t columns)
{
    int n_long = 0;
    bool has_split = false;
    uint64_t leading = 1;
    for (int i = 0; i < tensor->rank; i++) {
        n_long += tensor->shape[i] > 1;
        has_split |= (leading *= tensor->shape[i]) == rows;
    }
    return tensor->n_elements == rows * columns && (rows == 1 || columns == 1 ? n_long <= 1 : has_split);
}

static bool wrong_shape(const struct stored_tensor *tensor, int rows, int columns, struct error *err)
{
    struct buffer found = {0};
    for (int i = 0; i < tensor->rank; i++)
        buffer_printf(&found, "%s%" PRIu64, i ? ", " : "", tensor->shape[i]);
    char *wanted = rows == 1 ? xasprintf("%d", columns) : xasprintf("%d, %d", rows, columns);
    error_set(
        err, ERR_CORRUPT,
        "%s: tensor %s has shape [%s], but config.json calls for [%s]; take both files from the same model",
        tensor->path, tensor->name, buffer_text(&found), wanted);
    free(wanted);
    buffer_free(&found);
    return false;
}

static const struct stored_tensor *find(const struct weight_table *t, const char *name, const char *suffix)
{
    char *whole = xasprintf("%s%s", name, suffix);
    const struct stored_tensor *tensor = checkpoint_find(t->checkpoint, whole);
    free(whole);
    return tensor;
}

/* What a stored tensor must be. */
struct wanted {
    int rows, columns;
    bool bytes;  /* or else any floating type */
    bool padded; /* any shape with enough values will do */
};

static const struct stored_tensor *require(const struct weight_table *t, const char *name, const char *suffix,
                                           struct wanted wanted, struct error *err)
{
    const struct stored_tensor *tensor = find(t, name, suffix);
    if (!tensor)
        error_set(err, ERR_CORRUPT,
                  "no shard has the tensor %s%s, which config.json calls for; download the model again, or "
                  "check that "
                  "config.json is its own",
                  name, suffix);
    else if (!tensor->type_is_known || tensor->type == DTYPE_I32 ||
             (tensor->type == DTYPE_U8) != wanted.bytes)
        error_set(err, ERR_UNSUPPORTED,
                  "%s: tensor %s is %s, but cairn reads it only as %s; use the original checkpoint",
                  tensor->path, tensor->name, tensor->type_name, wanted.bytes ? "U8" : "BF16, F16 or F32");
    else if (wanted.padded ? tensor->n_elements < (uint64_t)wanted.columns
                           : !has_shape(tensor, wanted.rows, wanted.columns))
        wrong_shape(tensor, wanted.rows, wanted.columns, err);
    else
        return tensor;
    return NULL;
}

static bool find_parts(const struct weight_table *t, const struct weight_spec *spec, const char *name,
                       struct stored_parts *parts, struct error *err)
{
    struct wanted wanted = {spec->n_outputs, spec->n_inputs, .padded = spec->transform == EXPONENTIAL};
    if (spec->transform == TRANSPOSED)
        wanted = (struct wanted){.rows = spec->n_inputs, .columns = spec->n_outputs};
    if (spec->n_heads)
        wanted.rows = spec->n_heads * spec->head_rows;

    const bool may_be_mxfp4 =
        spec->use != WEIGHT_VECTOR && spec->transform == AS_STORED && spec->use != WEIGHT_TABLE;
    if (!may_be_mxfp4 || !find(t, name, "_packed"))
        return (parts->values = require(t, name, "", wanted, err)) &&
               (spec->transform != TIMES_OTHER || (parts->extra = require(t, spec->other, "", wanted, err)));
    if (wanted.columns % MXFP4_RUN)
        return error_set(
            err, ERR_CORRUPT,
            "tensor %s_packed is MXFP4, but config.json gives it %d inputs, which is no multiple of %d", name,
            wanted.columns, MXFP4_RUN);
    const struct wanted codes = {wanted.rows, wanted.columns / 2, .bytes = true};
    const struct wanted scales = {wanted.rows, wanted.columns / MXFP4_RUN, .bytes = true};
    return (parts->values = require(t, name, "_packed", codes, err)) &&
           (parts->extra = require(t, name, "_scale", scales, err));
}

static bool check_entry(const struct weight_table *t, struct weight_entry *e, struct error *err)
{
    const struct weight_spec *spec = &e->spec;
    e->stored = xcalloc((size_t)MAX(1, spec->n_experts), sizeof *e->stored);
    if (!spec->n_experts && !find_parts(t, spec, spec->name, e->stored, err))
        return false;
    for (int i = 0; i < spec->n_experts; i++) {
        char *name = xasprintf("%s.%d.%s", spec->name, i, spec->other);
        const bool found = find_parts(t, spec, name, &e->stored[i], err);
        free(name);
        if (!found)
            return false;
        const struct stored_tensor *own = e->stored[i].values;
        if (own->type != e->stored->values->type)
            return error_set(err, ERR_UNSUPPORTED,
                             "%s: tensor %s is %s, but %s is %s; a layer's experts must share one type",
                             own->path, own->name, own->type_name, e->stored->values->name,
                             e->stored->values->type_name);
    }
    if (spec->use != WEIGHT_VECTOR)
        e->shape.type = e->stored->values->type;
    return true;
}

bool weights_check(struct weight_table *t, struct error *err)
{
    for (size_t i = 0; t->checkpoint && i < t->count; i++)
        if (t->entries[i].spec.transform != GIVEN && !check_entry(t, &t->entries[i], err))
            return false;
    return true;
}

void weights_free(struct weight_table *t)
{
    for (size_t i = 0; i < t->count; i++) {
        free((char *)t->entries[i].spec.name);
        free((char *)t->entries[i].spec.other);
        free(t->entries[i].stored);
    }
    free(t->entries);
}
