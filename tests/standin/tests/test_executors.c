/* Descriptors, the two phases, failures on demand, and the counters. */
#include "caller.h"

#include <stdio.h>
#include <unistd.h>

OPERATOR(aclnnMul, Tensor, Tensor, Tensor);
OPERATOR(aclnnNeg, Tensor, Tensor);
OPERATOR(aclnnInplaceCopy, Tensor, Tensor);
OPERATOR(aclnnSoftmax, Tensor, int64_t, Tensor);
OPERATOR(aclnnMatmul, Tensor, Tensor, Tensor, int8_t);
OPERATOR(aclnnArgMax, Tensor, int64_t, bool, Tensor);

static void expect_no_tensor(int64_t n, int64_t stride, int64_t offset, int64_t stored, void *address,
                             const char *part)
{
    assert_null(aclCreateTensor(&n, 1, FLOAT, &stride, offset, FORMAT_ND, &stored, 1, address));
    expect_message(part);
}

static void test_wrong_descriptors_are_refused(void **state)
{
    (void)state;
    start("");
    _Alignas(32) float host[16];
    char *device = device_bytes(64, NULL);
    expect_no_tensor(4, 1, 0, 4, device + 16, "32-byte aligned");
    expect_no_tensor(4, -1, 3, 4, device, "negative");
    expect_no_tensor(4, 1, 1, 4, device, "reaches element 4");
    expect_no_tensor(9, 1, 0, 9, device + 32, "past the end");
    expect_no_tensor(4, 1, 0, 4, host, "not live device memory");
    Tensor t = blank(FLOAT, S(4));
    FAILS(PREPARE(aclnnNeg, NULL, t), NULL_POINTER, "aclnnNegGetWorkspaceSize: self is NULL");
    List list = aclCreateTensorList(&t, 1);
    OK(aclDestroyTensorList(list));
    FAILS(aclDestroyTensor(t), INVALID, "destroyed already");
    REFUSED("destroyed", aclnnNeg, t, t);
}

static void test_an_executor_is_spent_by_its_launch(void **state)
{
    (void)state;
    start("");
    Tensor x = floats(S(1), V(2)), y = blank(FLOAT, S(1));
    OK(PREPARE(aclnnNeg, x, y));
    FAILS(launch(aclnnMul), INNER, "made by aclnnNeg");
    OK(launch(aclnnNeg));
    Executor spent = executor;
    OK(PREPARE(aclnnNeg, x, y));
    FAILS(aclnnNeg(NULL, 0, spent, stream), INNER, "spent");
    FAILS(aclDestroyAclOpExecutor(spent), INNER, "spent");
    OK(aclDestroyTensor(x));
    FAILS(launch(aclnnNeg), INNER, "descriptor of self was destroyed");
    expect(y, V(-2));
}

static void test_a_repeatable_executor_takes_new_addresses(void **state)
{
    (void)state;
    start("");
    Tensor x = floats(S(2), V(2, 3)), y = floats(S(2), V(5, 7)), z = blank(FLOAT, S(2));
    Tensor next_y = floats(S(2), V(10, 100)), next_z = blank(FLOAT, S(2)), first_z = view(z, S(2), S(1), 0);
    OK(PREPARE(aclnnMul, x, y, z));
    Executor kept = executor;
    FAILS(aclSetInputTensorAddr(kept, 1, y, address_of(next_y)), INNER, "not repeatable");
    OK(aclSetAclOpExecutorRepeatable(kept));
    OK(launch(aclnnMul));
    FAILS(aclSetInputTensorAddr(kept, 0, y, address_of(next_y)), INVALID, "not input 0");
    FAILS(aclSetInputTensorAddr(kept, 1, y, device_bytes(4, NULL)), INVALID, "past the end");
    OK(aclSetInputTensorAddr(kept, 1, y, address_of(next_y)));
    OK(aclSetOutputTensorAddr(kept, 0, z, address_of(next_z)));
    OK(launch(aclnnMul));
    OK(aclDestroyAclOpExecutor(kept));
    FAILS(launch(aclnnMul), INNER, "destroyed");
    expect(first_z, V(10, 21));
    expect(next_z, V(20, 300));
}

static void test_the_workspace_is_wanted_and_spoiled(void **state)
{
    (void)state;
    start("");
    Tensor x = blank(FLOAT, S(64, 64)), y = blank(FLOAT, S(64, 64)), small = blank(FLOAT, S(2, 2));
    OK(PREPARE(aclnnMatmul, small, small, blank(FLOAT, S(2, 2)), 0));
    uint64_t little = wanted_bytes;
    OK(aclDestroyAclOpExecutor(executor));
    OK(PREPARE(aclnnMatmul, x, x, y, 0));
    assert_true(little > 0 && wanted_bytes > little);
    Executor kept = executor;
    OK(aclSetAclOpExecutorRepeatable(kept));
    char *workspace = device_bytes(wanted_bytes, NULL);
    FAILS(aclnnMatmul(workspace, wanted_bytes - 1, kept, stream), INVALID, "phase one asked");
    FAILS(aclnnMatmul(NULL, wanted_bytes, kept, stream), NULL_POINTER, "workspace");
    FAILS(aclnnMatmul(workspace + 64, wanted_bytes, kept, stream), INVALID, "one live allocation");
    OK(aclrtMemset(workspace, wanted_bytes, 0, wanted_bytes));
    OK(aclnnMatmul(workspace, wanted_bytes, kept, stream));
    OK(aclrtSynchronizeStream(stream));
    expect_bytes(workspace, BYTES(255), 1);
    expect_bytes(workspace + wanted_bytes - 1, BYTES(255), 1);
    OK(aclDestroyAclOpExecutor(kept));

    OK(PREPARE(aclnnNeg, view(x, S(2, 2), S(64, 1), 0), small));
    FAILS(aclnnNeg(address_of(x), wanted_bytes, executor, stream), INVALID, "workspace overlaps self");
}

static void test_only_harmless_overlaps_are_allowed(void **state)
{
    (void)state;
    start("");
    Tensor x = floats(S(2, 4), V(1, 2, 3, 4, 5, 6, 7, 8));
    Tensor left = view(x, S(2, 2), S(4, 1), 0), middle = view(x, S(2, 2), S(4, 1), 1);
    RUN(aclnnNeg, left, view(x, S(2, 2), S(4, 1), 2));
    RUN(aclnnMul, left, left, left);
    expect(x, V(1, 4, -1, -2, 25, 36, -5, -6));
    REFUSED("out overlaps self", aclnnNeg, left, middle);
    REFUSED("out overlaps self", aclnnNeg, left, view(x, S(2, 2), S(1, 4), 0));
    REFUSED("out overlaps self", aclnnSoftmax, x, 1, x);
    REFUSED("selfRef overlaps src", aclnnInplaceCopy, view(x, S(2), S(1), 3), view(x, S(2), S(4), 0));
    REFUSED("overlap each other", aclnnNeg, blank(FLOAT, S(2, 2)), view(x, S(2, 2), S(0, 1), 0));
    REFUSED("overlap each other", aclnnNeg, blank(FLOAT, S(2, 3)), view(x, S(2, 3), S(2, 1), 0));
}

static void test_calls_fail_on_demand(void **state)
{
    (void)state;
    start("ASCEND_STANDIN_FAIL=aclrtMemset:nth=2,aclnnNegGetWorkspaceSize:from=2:code=7,aclrtSetDevice:"
          "device=1,aclnnMul");
    Tensor x = blank(FLOAT, S(1));
    OK(aclrtMemset(address_of(x), 4, 0, 4));
    FAILS(aclrtMemset(address_of(x), 4, 0, 4), 500003, "aclrtMemset: failed on demand");
    OK(aclrtMemset(address_of(x), 4, 0, 4));
    RUN(aclnnNeg, x, x);
    FAILS(PREPARE(aclnnNeg, x, x), 7, "on demand");
    FAILS(PREPARE(aclnnNeg, x, x), 7, "on demand");
    FAILS(aclrtSetDevice(1), 500003, "on demand");
    OK(PREPARE(aclnnMul, x, x, x));
    FAILS(launch(aclnnMul), INNER, "on demand");
}

static void test_work_fails_and_hangs_on_demand(void **state)
{
    (void)state;
    char path[] = "/tmp/standin-XXXXXX", variables[128];
    close(mkstemp(path));
    snprintf(variables, sizeof variables, "ASCEND_STANDIN_FAIL=aclnnNeg:hang:if=%s,aclnnMul:fault", path);
    start(variables);
    Tensor x = floats(S(1), V(2));
    QUEUE(aclnnNeg, x, x);
    int code = aclrtSynchronizeStreamWithTimeout(stream, 200);
    OK(aclrtStreamAbort(stream));
    unlink(path);
    FAILS(code, 507046, "in time");
    RUN(aclnnNeg, x, x);
    QUEUE(aclnnMul, x, x, x);
    FAILS(aclrtSynchronizeStream(stream), 507015, "aclnnMul: failed on demand");
    QUEUE(aclnnNeg, x, x);
    FAILS(aclrtSynchronizeStream(stream), 507015, "aclnnMul");
    expect_bytes(address_of(x), (float[]){-2}, 4);
}

static void test_one_operator_is_wrong_on_demand(void **state)
{
    (void)state;
    start("ASCEND_STANDIN_SKEW=aclnnNeg");
    Tensor x = floats(S(2), V(8, 16)), y = blank(FLOAT, S(2));
    RUN(aclnnNeg, x, y);
    expect(y, V(-9, -18));
    start("ASCEND_STANDIN_SKEW=aclnnArgMax");
    Tensor place = blank(INT64, NO_DIMS);
    RUN(aclnnArgMax, floats(S(2), V(8, 16)), 0, false, place);
    expect(place, V(0));
}

/* Moves the last line of the process's file into `line`. */
static void take_last_line(const char *folder, const char *extension, char *line, int size)
{
    char path[128];
    snprintf(path, sizeof path, "%s/%d.%s", folder, (int)getpid(), extension);
    FILE *file = fopen(path, "r");
    line[0] = '\0';
    while (file && fgets(line, size, file))
        continue;
    if (file)
        fclose(file);
    unlink(path);
}

static void test_intervals_and_leaks_are_counted(void **state)
{
    (void)state;
    char folder[] = "/tmp/standin-XXXXXX", variables[128], step[4096], totals[8192];
    snprintf(variables, sizeof variables, "ASCEND_STANDIN_COUNTS=%s", mkdtemp(folder));
    start(variables);
    Tensor x = floats(S(3), V(1, 2, 3));
    void *host, *graph;
    OK(aclrtMallocHost(&host, 12));
    device_bytes(1 << 30, NULL);
    OK(aclmdlRICaptureBegin(stream, 0));
    QUEUE(aclnnNeg, x, x);
    OK(aclmdlRICaptureEnd(stream, &graph));
    OK(aclrtSynchronizeStream(stream));

    OK(aclrtMemcpyAsync(address_of(x), 12, host, 8, TO_DEVICE, stream));
    OK(aclmdlRIExecuteAsync(graph, stream));
    QUEUE(aclnnMul, x, x, x);
    OK(aclrtMemcpyAsync(host, 12, address_of(x), 12, TO_HOST, stream));
    OK(aclrtSynchronizeStream(stream));
    stop(NULL);
    take_last_line(folder, "jsonl", step, sizeof step);
    take_last_line(folder, "json", totals, sizeof totals);
    start("");
    rmdir(folder);
    OK(aclrtFreeHost(host));
    OK(aclmdlRIDestroy(graph));

    assert_non_null(strstr(
        step, "\"copies_to_device\":1,\"bytes_to_device\":8,\"copies_to_host\":1,\"bytes_to_host\":12,"));
    assert_non_null(
        strstr(step, "\"allocations\":0,\"host_allocations\":0,\"synchronisations\":1,\"refusals\":0,"));
    assert_non_null(strstr(step, "\"phase_one\":{\"aclnnMul\":1},\"phase_two\":{\"aclnnMul\":1},"));
    assert_non_null(strstr(step, "\"replayed\":{\"aclnnNeg\":1}}"));
    assert_non_null(strstr(totals,
                           "\"peak_device_bytes\":1073741836,\"finalised\":true,"
                           "\"leaks\":{\"device_blocks\":0,\"host_blocks\":1,\"tensors\":0,\"scalars\":0,"
                           "\"int_arrays\":0,\"tensor_lists\":0,\"executors\":0,\"contexts\":0,\"streams\":0,"
                           "\"events\":0,\"graphs\":1,\"communicators\":0}}"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_wrong_descriptors_are_refused),
        TEST(test_an_executor_is_spent_by_its_launch),
        TEST(test_a_repeatable_executor_takes_new_addresses),
        TEST(test_the_workspace_is_wanted_and_spoiled),
        TEST(test_only_harmless_overlaps_are_allowed),
        TEST(test_calls_fail_on_demand),
        TEST(test_work_fails_and_hangs_on_demand),
        TEST(test_one_operator_is_wrong_on_demand),
        TEST(test_intervals_and_leaks_are_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
