/* A checksum of the weights that needs only a sample of a large model's. */
#include "base/alloc.h"
#include "base/checksum.h"
#include "base/disk_reader.h"
#include "model/weights.h"

enum {
    SAMPLE_BYTES = DISK_BLOCK_BYTES,
    TENSOR_SAMPLES = 32,  /* at most */
    WEIGHT_SAMPLES = 512, /* that a layer's experts share, though each has at least one */
    N_AT_ONCE = 64,
    WHOLE_MODEL_BYTES = 1 << 30, /* up to this, the samples cover every byte */
};

struct sampling {
    struct disk_reader *reader;
    struct disk_read reads[N_AT_ONCE];
    const struct stored_tensor *tensors[N_AT_ONCE];
    char bytes[N_AT_ONCE][SAMPLE_BYTES];
    size_t n_started, n_ended;
    uint64_t sum;
    bool ok;
    struct error *err;
};

static void end_read(struct sampling *s)
{
    const size_t at = s->n_ended++ % N_AT_ONCE;
    const struct disk_read *read = &s->reads[at];
    disk_reader_wait(s->reader, read);
    if (s->ok && read->done_bytes < read->size_bytes) /* this tells why */
        s->ok = stored_tensor_read(s->tensors[at], read->offset - s->tensors[at]->offset, read->to,
                                   read->size_bytes, s->err);
    s->sum = checksum(read->to, read->size_bytes, s->sum);
}

/* At even distances, with the first bytes and the last; or the middle ones, for a single sample. */
static void sample_tensor(struct sampling *s, const struct stored_tensor *t, uint64_t most)
{
    const uint64_t n = MIN(most, CEIL_DIV(t->size_bytes, SAMPLE_BYTES));
    const size_t length = MIN(t->size_bytes, SAMPLE_BYTES);
    for (uint64_t i = 0; s->ok && i < n; i++) {
        if (s->n_started - s->n_ended == N_AT_ONCE)
            end_read(s);
        const uint64_t span = t->size_bytes - length;
        const size_t at = s->n_started++ % N_AT_ONCE;
        s->tensors[at] = t;
        s->reads[at] = (struct disk_read){t->fd, t->offset + (n > 1 ? span * i / (n - 1) : span / 2),
                                          s->bytes[at], .size_bytes = length};
        disk_reader_start(s->reader, &s->reads[at]);
    }
}

static void sample_entry(struct sampling *s, const struct weight_entry *e, bool is_whole)
{
    const int count = MAX(1, e->spec.n_experts);
    const int n_samples = is_whole ? INT32_MAX : MAX(1, MIN(WEIGHT_SAMPLES / count, TENSOR_SAMPLES));
    for (const struct stored_parts *parts = e->stored; parts < e->stored + count; parts++) {
        sample_tensor(s, parts->values, (uint64_t)n_samples);
        if (parts->extra && n_samples > 1)
            sample_tensor(s, parts->extra, (uint64_t)n_samples);
    }
}

bool weights_checksum(const struct weight_table *t, uint64_t *sum, struct error *err)
{
    struct sampling *s = xcalloc(1, sizeof *s);
    s->err = err;
    s->ok = (s->reader = disk_reader_new(err)) != NULL;
    s->sum = t->count;
    uint64_t size_bytes = 0;
    for (const struct weight_entry *e = t->entries; e < t->entries + t->count; e++)
        size_bytes += weight_source_bytes(&e->shape);
    for (const struct weight_entry *e = t->entries; s->ok && e < t->entries + t->count; e++)
        if (e->stored)
            sample_entry(s, e, size_bytes <= WHOLE_MODEL_BYTES);
    while (s->n_ended < s->n_started)
        end_read(s);
    *sum = s->sum;
    const bool ok = s->ok;
    disk_reader_free(s->reader);
    free(s);
    return ok;
}
