#include "support/rig.h"

#include "backend/cpu/cpu.h"
#include "base/alloc.h"
#include "support/check.h"

enum { STREAM_BYTES = 64 << 20 };

struct rig rig_open(struct device_options options)
{
    return rig_open_on(options, NULL);
}

struct rig rig_open_on(struct device_options options, struct fabric *fabric)
{
    struct error err;
    struct rig rig = {.device = cpu_device_new(options, &err)};
    assert_ok(rig.device, &err);
    assert_ok(rig.backend = rig.device->open(rig.device, fabric, NULL, &err), &err);
    const struct stream_sizes sizes = {STREAM_BYTES, STREAM_BYTES};
    assert_ok(stream_open(&rig.stream, rig.backend, sizes, &err), &err);
    return rig;
}

void rig_close(struct rig *rig)
{
    backend_close(rig->backend);
    free(rig->device);
}

static void finish(struct rig *rig)
{
    struct error err;
    struct fence fence;
    rig->backend->fence(&rig->stream, &fence);
    assert_ok(rig->backend->wait(&rig->stream, &fence, &err), &err);
}

struct tensor rig_tensor(struct rig *rig, enum dtype type, int n_rows, int width, const void *values)
{
    struct error err;
    struct tensor t;
    assert_ok(backend_new_tensor(rig->backend, &t, type, n_rows, width, MEMORY_SPARSE, &err), &err);
    if (values)
        op_upload(&rig->stream, .y = t, .host = values);
    finish(rig);
    return t;
}

static bool read_values(const void *context, const struct weight_rows *rows, struct error *err)
{
    (void)err;
    memcpy(rows->values, (const float *)context + rows->first, rows->n * sizeof(float));
    return true;
}

const struct weight *rig_vector(struct rig *rig, const float *values, int n)
{
    struct error err;
    const struct weight_source source = {
        {1, n, 1, DTYPE_F32, .use = WEIGHT_VECTOR}, read_values, .context = values};
    const struct weight *w = backend_add_weight(rig->backend, &source, &err);
    assert_ok(w, &err);
    return w;
}

void rig_read(struct rig *rig, void *to, struct tensor x)
{
    op_download(&rig->stream, .host = to, .x = x);
    finish(rig);
}
