/* Devices, memory, streams, events and graphs. */
#include "caller.h"

#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

OPERATOR(aclnnInplaceAdd, Tensor, Tensor, Scalar);

static void test_the_variables_choose_the_machine(void **state)
{
    (void)state;
    size_t free_bytes, total;
    char version[128];
    start("");
    assert_string_equal(aclrtGetSocName(), "Ascend910_9382");
    OK(aclrtGetMemInfo(1, &free_bytes, &total));
    assert_int_equal(total, 64ULL << 30);
    FAILS(aclInit(NULL), 100002, "already");
    FAILS(aclrtSetDevice(16), 107001, "0 to 15");

    start(A5 " ASCEND_STANDIN_CANN=9.0.0-beta.1 ASCEND_STANDIN_MEMORY_MIB=2");
    assert_string_equal(aclrtGetSocName(), "Ascend950DT_9582");
    OK(aclsysGetVersionStr("runtime", version));
    assert_string_equal(version, "9.0.0-beta.1");
    device_bytes(1 << 20, NULL);
    OK(aclrtGetMemInfo(1, &free_bytes, &total));
    assert_int_equal(free_bytes, 1 << 20);
    void *address;
    FAILS(aclrtMalloc(&address, (1 << 20) + 1, 0), 207001, "1048576 free");

    stop(NULL);
    FAILS(aclrtSetDevice(0), 100001, "aclInit");
    set_variables("ASCEND_STANDIN_DEVICES=0");
    uint32_t count = 1;
    OK(aclInit(NULL));
    OK(aclrtGetDeviceCount(&count));
    assert_int_equal(count, 0);
    FAILS(aclrtSetDevice(0), 207004, "no device");
    OK(aclFinalize());
}

static void *synchronise_elsewhere(void *context)
{
    static int codes[2];
    codes[0] = aclrtSynchronizeStream(stream);
    aclrtSetCurrentContext(context);
    codes[1] = aclrtSynchronizeStream(stream);
    return codes;
}

static void test_a_context_belongs_to_a_thread_and_a_stream_to_a_context(void **state)
{
    (void)state;
    start("");
    void *first, *second, *codes, *address = device_bytes(4, NULL);
    OK(aclrtGetCurrentContext(&first));
    pthread_t thread;
    pthread_create(&thread, NULL, synchronise_elsewhere, first);
    pthread_join(thread, &codes);
    assert_int_equal(((int *)codes)[0], 107002);
    assert_int_equal(((int *)codes)[1], 0);

    int32_t device;
    OK(aclrtCreateContext(&second, 3));
    OK(aclrtGetDevice(&device));
    assert_int_equal(device, 3);
    FAILS(aclrtSynchronizeStream(stream), 107003, "current context");
    FAILS(aclrtMemset(address, 4, 0, 4), 107000, "current device");
    OK(aclrtDestroyContext(second));
    FAILS(aclrtGetDevice(&device), 107002, "no context");
}

static void test_the_host_cannot_touch_device_memory(void **state)
{
    (void)state;
    start("");
    volatile char *address = device_bytes(64, NULL);
    assert_int_equal((uintptr_t)address % 128, 64);
    pid_t child = fork();
    if (!child) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL);
        _exit(*address);
    }
    int status;
    waitpid(child, &status, 0);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

static void test_memory_starts_as_ones_and_costs_nothing_until_used(void **state)
{
    (void)state;
    start("");
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    char *address = device_bytes(60ULL << 30, NULL);
    OK(aclrtMemset(address + (16 << 20) - 1, 2, 7, 2));
    expect_bytes(address + (16 << 20) - 2, BYTES(255, 7, 7, 255), 4);
    expect_bytes(address + (32 << 20) - 1, BYTES(255, 255), 2);
    expect_bytes(address + (60ULL << 30) - 1, BYTES(255), 1);
    getrusage(RUSAGE_SELF, &after);
    assert_true(after.ru_maxrss - before.ru_maxrss < 100L * 1024);
}

static void test_copies_wait_for_the_synchronisation(void **state)
{
    (void)state;
    start("");
    uint8_t *host, *device = device_bytes(8, NULL);
    OK(aclrtMallocHost((void **)&host, 16));
    memset(host, 1, 16);
    OK(aclrtMemcpyAsync(device, 8, host, 8, TO_DEVICE, stream));
    OK(aclrtMemsetAsync(device + 6, 2, 9, 2, stream));
    OK(aclrtMemcpy2dAsync(host + 8, 2, device + 2, 4, 2, 2, TO_HOST, stream));
    usleep(20000);
    expect_bytes(device, BYTES(255, 255), 2);
    host[3] = 5;
    assert_int_equal(host[11], 1);
    OK(aclrtSynchronizeStream(stream));
    assert_memory_equal(host + 8, BYTES(1, 5, 9, 9, 1), 5);

    OK(aclrtMemcpyAsync(device, 8, host, 8, TO_DEVICE, stream));
    OK(aclrtFreeHost(host));
    FAILS(aclrtSynchronizeStream(stream), 507015, "freed before");
}

static void test_wrong_copies_are_refused(void **state)
{
    (void)state;
    start("");
    char host[16] = {0}, *device = device_bytes(8, NULL);
    FAILS(aclrtMemcpyAsync(device, 8, host, 8, TO_DEVICE, stream), 107000, "aclrtMallocHost");
    FAILS(aclrtMemcpy(device, 8, host, 8, TO_HOST), 107000, "dst is not host memory");
    FAILS(aclrtMemcpy(device, 4, host, 8, TO_DEVICE), 107000, "holds 4");
    FAILS(aclrtMemcpy(device + 1, 8, host, 8, TO_DEVICE), 107000, "past the end");
    FAILS(aclrtMemcpy(device + 1, 4, device, 4, ON_DEVICE), 107000, "overlaps");
    FAILS(aclrtMemcpy2dAsync(device, 2, device + 4, 4, 3, 1, ON_DEVICE, stream), 100000, "pitch");
    FAILS(aclrtFree(device + 1), 107000, "not the start");
    OK(aclrtFree(device));
    FAILS(aclrtFree(device), 107000, "live allocation");
    assert_ptr_not_equal(device_bytes(8, NULL), device);
}

static void test_events_order_streams(void **state)
{
    (void)state;
    start("");
    void *other, *before, *after;
    uint8_t *device = device_bytes(3, NULL);
    float ms = -1;
    OK(aclrtCreateStream(&other));
    OK(aclrtCreateEvent(&before));
    OK(aclrtCreateEvent(&after));
    OK(aclrtMemsetAsync(device, 1, 4, 1, other));
    OK(aclrtRecordEvent(before, other));
    OK(aclrtMemsetAsync(device + 2, 1, 6, 1, other));
    OK(aclrtStreamWaitEvent(stream, before));
    OK(aclrtMemcpyAsync(device + 1, 1, device, 1, ON_DEVICE, stream));
    OK(aclrtRecordEvent(after, stream));
    FAILS(aclrtEventElapsedTime(&ms, before, after), 107000, "waited for");
    OK(aclrtSynchronizeEvent(after));
    expect_bytes(device, BYTES(4, 4, 255), 3);
    OK(aclrtEventElapsedTime(&ms, before, after));
    assert_true(ms >= 0);
    OK(aclrtSynchronizeDevice());
    expect_bytes(device, BYTES(4, 4, 6), 3);
    OK(aclrtDestroyEvent(before));
    OK(aclrtDestroyEvent(after));
    OK(aclrtDestroyStream(other));
    FAILS(aclrtSynchronizeStream(other), 107003, "destroyed");
}

static void test_a_graph_runs_only_when_replayed(void **state)
{
    (void)state;
    start("");
    Tensor sum = floats(S(1), V(1)), step = floats(S(1), V(10));
    void *graph;
    OK(aclmdlRICaptureBegin(stream, 0));
    QUEUE(aclnnInplaceAdd, sum, step, whole(1));
    OK(aclmdlRICaptureEnd(stream, &graph));
    expect(sum, V(1));
    OK(aclmdlRIExecuteAsync(graph, stream));
    OK(aclmdlRIExecuteAsync(graph, stream));
    FAILS(aclmdlRIDestroy(graph), 107037, "still queued");
    expect(sum, V(21));
    OK(aclrtFree(address_of(step)));
    OK(aclmdlRIExecuteAsync(graph, stream));
    FAILS(aclrtSynchronizeStream(stream), 507015, "memory of other was freed");
    OK(aclmdlRIDestroy(graph));
}

static void test_blocking_spoils_a_capture(void **state)
{
    (void)state;
    start("");
    void *graph, *device = device_bytes(4, NULL);
    FAILS(aclmdlRICaptureEnd(stream, &graph), 107029, "not being captured");
    OK(aclmdlRICaptureBegin(stream, 0));
    FAILS(aclrtMemset(device, 4, 0, 4), 107030, "captured");
    FAILS(aclmdlRICaptureEnd(stream, &graph), 507903, "spoiled");
    OK(aclmdlRICaptureBegin(stream, 2));
    OK(aclrtMemset(device, 4, 0, 4));
    FAILS(aclrtSynchronizeStream(stream), 107027, "captured");
    FAILS(aclmdlRICaptureEnd(stream, &graph), 507903, "spoiled");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_the_variables_choose_the_machine),
        TEST(test_a_context_belongs_to_a_thread_and_a_stream_to_a_context),
        TEST(test_the_host_cannot_touch_device_memory),
        TEST(test_memory_starts_as_ones_and_costs_nothing_until_used),
        TEST(test_copies_wait_for_the_synchronisation),
        TEST(test_wrong_copies_are_refused),
        TEST(test_events_order_streams),
        TEST(test_a_graph_runs_only_when_replayed),
        TEST(test_blocking_spoils_a_capture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
