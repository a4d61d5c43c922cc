#include "base/alloc.h"
#include "support/check.h"
#include "support/rig.h"
#include "support/tiny.h"

enum { N_ROWS = 24, N_OUTPUTS = 2 };

struct fixture {
    struct rig rig;
    struct model *model;
    struct step_tensors step;
};

static struct tensor copy_of(struct rig *rig, struct tensor x)
{
    const struct tensor y = rig_tensor(rig, x.type, x.n_rows, x.width, NULL);
    op_copy(&rig->stream, .y = y, .x = x);
    return y;
}

/* As if to another rank: the carry is copied, and the scratch memory that it leaves becomes NaN. */
static void hand_over(struct rig *rig, struct carry *carry)
{
    struct stream *s = &rig->stream;
    *carry = (struct carry){copy_of(rig, carry->sum), copy_of(rig, carry->bank)};
    scratch_release(s, 0);
    const size_t size_bytes = s->peak.scratch_bytes;
    const int n = (int)(size_bytes / sizeof(float));
    void *ones = memset(xmalloc(size_bytes), 0xFF, size_bytes);
    op_copy(s, .y = scratch_tensor(s, 1, n), .x = rig_tensor(rig, DTYPE_F32, 1, n, ones));
    scratch_release(s, 0);
    free(ones);
}

/* The first range has `first_layers` layers, and the others `later_layers`. */
static void run_ranges(struct fixture *f, float *logits, int first_layers, int later_layers)
{
    struct stream *s = &f->rig.stream;
    const int n_layers = f->model->n_layers;
    struct carry carry = model_embed(s, f->model, f->step.ids);
    for (int first = 0, end = first_layers; first < n_layers; first = end, end += later_layers) {
        model_layers(s, f->model, &f->step.batch, &carry, first, MIN(end, n_layers));
        hand_over(&f->rig, &carry);
    }
    rig_read(&f->rig, logits, model_logits(s, f->model, &carry));
}

static void set_up(struct fixture *f)
{
    struct rig *rig = &f->rig;
    *rig = rig_open((struct device_options){PRECISION_FAST, QUANTIZE_NONE, .n_threads = 2});
    f->model = tiny_open();
    const struct budget budget = tiny_budget(f->model, rig->device, N_ROWS, PAGE_TOKENS, 1);
    struct error err;
    assert_ok(budget_allocate(&budget, f->model, rig->backend, &f->step, &err), &err);
    assert_ok(weights_load(&f->model->weights, rig->backend, &err), &err);

    int32_t ids[N_ROWS];
    tiny_random_ids(ids, N_ROWS, 1);
    op_upload(&rig->stream, .y = f->step.ids, .host = ids);
    op_upload(&rig->stream, .y = f->step.batch.sequences,
              .host = &(struct batch_sequence){.n_rows = N_ROWS, .source_slot = NO_SLOT});
    f->step.batch.pages = rig_tensor(rig, DTYPE_I32, 1, 1, (int32_t[]){0});
    f->step.batch.outputs = rig_tensor(rig, DTYPE_I32, N_OUTPUTS, 1, (int32_t[]){3, N_ROWS - 1});
}

static void layers_cut_anywhere_give_the_bits_of_the_whole(void **state)
{
    (void)state;
    struct fixture f;
    set_up(&f);
    float whole[N_OUTPUTS * TINY_VOCAB];
    float cut[N_OUTPUTS * TINY_VOCAB];
    rig_read(&f.rig, whole, model_forward(&f.rig.stream, f.model, &f.step.batch, f.step.ids));
    assert_close(whole[0], 0, 1000);
    assert_true(whole[0] != whole[TINY_VOCAB]);
    for (int at = 0; at < f.model->n_layers; at++) {
        run_ranges(&f, cut, at, at ? f.model->n_layers : 1);
        assert_memory_equal(cut, whole, sizeof whole);
    }
    rig_close(&f.rig);
    model_close(f.model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(layers_cut_anywhere_give_the_bits_of_the_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
