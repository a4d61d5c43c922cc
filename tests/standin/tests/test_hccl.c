/* Collectives between processes. Each rank is this program again, so that none inherits a stream's thread. */
#include "caller.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { H_INT32 = 2, H_FP32 = 4, H_UINT8 = 7, H_BF16 = 11, H_E4M3 = 15 };
enum { SUM, PRODUCT, MAXIMUM, COLLECTIVE_FAILED = 507018 };

static HcclRootInfo roots[2];
static uint32_t rank, n_ranks;
static void *comm;

static void *words(struct values values)
{
    return address_of(floats(S((int64_t)values.n), values));
}

static void expect_words(const void *address, struct values values)
{
    OK(aclrtSynchronizeStream(stream));
    expect_bytes(address, values.items, values.n * sizeof(float));
}

static void join(void)
{
    OK(HcclCommInitRootInfo(n_ranks, &roots[0], rank, &comm));
}

static void three_ranks_do_everything(void)
{
    join();
    float r = (float)rank;
    void *mine = words(V(r, 10 + r, 20 + r)), *out = device_bytes(64, NULL);
    OK(HcclAllReduce(mine, out, 3, H_FP32, SUM, comm, stream));
    expect_bytes(out, BYTES(255), 1);
    expect_words(out, V(3, 33, 63));
    OK(HcclReduceScatter(mine, out, 1, H_FP32, MAXIMUM, comm, stream));
    expect_words(out, V(10 * r + 2));
    OK(HcclAllGather(mine, out, 2, H_FP32, comm, stream));
    expect_words(out, V(0, 10, 1, 11, 2, 12));
    OK(HcclAlltoAll(mine, 1, H_FP32, out, 1, H_FP32, comm, stream));
    expect_words(out, V(10 * r, 10 * r + 1, 10 * r + 2));
    /* Rank r gets r elements from each, in falling order of sender. */
    OK(HcclAlltoAllV(mine, (uint64_t[]){0, 1, 2}, (uint64_t[]){0, 0, 1}, H_FP32, out,
                     (uint64_t[]){rank, rank, rank}, (uint64_t[]){2UL * rank, rank, 0}, H_FP32, comm,
                     stream));
    expect_words(out, rank == 0 ? V(0, 1, 2) : rank == 1 ? V(2, 1, 0) : V(12, 22, 11, 21, 10, 20));
    if (rank != 1)
        OK(rank ? HcclSend(mine, 1, H_FP32, 0, comm, stream) : HcclRecv(out, 1, H_FP32, 2, comm, stream));
    OK(HcclBarrier(comm, stream));
    OK(HcclBroadcast(out, 2, H_FP32, 0, comm, stream));
    expect_words(out, V(2, 1));

    Tensor half = filled(BFLOAT16, S(1), V(rank ? 1 : 256)); /* 257 rounds back to 256, twice */
    OK(HcclAllReduce(address_of(half), address_of(half), 1, H_BF16, SUM, comm, stream));
    expect(half, V(256));

    /* A second communicator, and more bytes than a socket holds. */
    enum { MANY = 1 << 20 };
    char *large = device_bytes(4L * MANY, NULL);
    void *pair = NULL;
    if (rank) {
        OK(HcclCommInitRootInfo(2, &roots[1], rank - 1, &pair));
        OK(HcclAllReduce(large, large, MANY, H_INT32, SUM, pair, stream));
    }
    OK(HcclAllReduce(large, large, MANY, H_INT32, SUM, comm, stream));
    OK(aclrtSynchronizeStream(stream));
    expect_bytes(large + 4L * (MANY - 1), (int32_t[]){-5}, 4);
    OK(pair ? HcclCommDestroy(pair) : 0);
}

static void counts_differ(void)
{
    join();
    void *buffer = device_bytes(64, NULL);
    OK(HcclAllReduce(buffer, buffer, 1 + rank, H_FP32, SUM, comm, stream));
    FAILS(aclrtSynchronizeStream(stream), COLLECTIVE_FAILED, "rank 1 is in \"HcclAllReduce of 2 FLOAT");
}

static void lists_differ(void)
{
    join();
    const uint64_t *ones = (uint64_t[]){1, 1}, *starts = (uint64_t[]){0, 4};
    OK(HcclAlltoAllV(device_bytes(64, NULL), ones, starts, H_FP32, device_bytes(64, NULL),
                     (uint64_t[]){1 + rank, 1}, starts, H_FP32, comm, stream));
    FAILS(aclrtSynchronizeStream(stream), rank ? COLLECTIVE_FAILED : 0,
          rank ? "rank 0 sent 1 elements" : NULL);
}

static void both_send_first(void)
{
    join();
    OK(HcclSend(device_bytes(4, NULL), 1, H_FP32, 1 - rank, comm, stream));
    FAILS(aclrtSynchronizeStream(stream), COLLECTIVE_FAILED, "from rank 1");
}

static void one_dies(void)
{
    join();
    if (rank)
        _exit(0);
    int error;
    OK(HcclBarrier(comm, stream));
    FAILS(aclrtSynchronizeStream(stream), COLLECTIVE_FAILED, "rank 1 has gone");
    OK(HcclGetCommAsyncError(comm, &error));
    assert_int_equal(error, 21);
}

static void devices_are_shared(void)
{
    OK(aclrtSetDevice(5));
    FAILS(HcclCommInitRootInfo(n_ranks, &roots[0], rank, &comm), 1, "both on device 5");
}

static void (*const scenes[])(void) = {three_ranks_do_everything, counts_differ, lists_differ,
                                       both_send_first,           one_dies,      devices_are_shared};

struct part {
    HcclRootInfo roots[2];
    uint32_t rank, n_ranks, scene;
};

static int be_a_rank(void)
{
    struct part part;
    if (fread(&part, sizeof part, 1, stdin) != 1)
        return 1;
    memcpy(roots, part.roots, sizeof roots);
    rank = part.rank;
    n_ranks = part.n_ranks;
    set_variables("CMOCKA_TEST_ABORT=1 HCCL_EXEC_TIMEOUT=60");
    open_device((int)rank);
    scenes[part.scene]();
    OK(comm ? HcclCommDestroy(comm) : 0);
    return stop(NULL);
}

static void play(void (*scene)(void), uint32_t n)
{
    start("");
    struct part part = {.n_ranks = n};
    while (scenes[part.scene] != scene)
        part.scene++;
    OK(HcclGetRootInfo(&part.roots[0]));
    OK(HcclGetRootInfo(&part.roots[1]));
    for (; part.rank < n; part.rank++) {
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        assert_int_equal(write(ends[1], &part, sizeof part), sizeof part);
        if (fork() == 0) {
            dup2(ends[0], STDIN_FILENO);
            execl("/proc/self/exe", "standin.hccl", "rank", (char *)NULL);
            _exit(127);
        }
        close(ends[0]);
        close(ends[1]);
    }
    uint32_t n_passed = 0;
    for (int status; wait(&status) > 0;)
        n_passed += status == 0;
    assert_int_equal(n_passed, n);
}

static void test_every_collective(void **state)
{
    (void)state;
    play(three_ranks_do_everything, 3);
}

static void test_ranks_must_agree(void **state)
{
    (void)state;
    play(counts_differ, 2);
    play(lists_differ, 2);
    play(both_send_first, 2);
    play(devices_are_shared, 2);
}

static void test_a_dead_peer_is_an_error(void **state)
{
    (void)state;
    play(one_dies, 2);
}

static void test_waits_end(void **state)
{
    (void)state;
    start("HCCL_CONNECT_TIMEOUT=0.05 HCCL_EXEC_TIMEOUT=0.05");
    void *comms[2];
    OK(HcclGetRootInfo(&roots[0]));
    FAILS(HcclCommInitRootInfo(2, &roots[0], 0, &comm), 9, "HCCL_CONNECT_TIMEOUT");
    FAILS(HcclCommInitRootInfo(2, &roots[0], 1, &comm), 9, "rank 0 did not come");
    OK(HcclCommInitAll(2, (int32_t[]){0, 1}, comms));
    OK(HcclBarrier(comms[0], stream));
    FAILS(aclrtSynchronizeStream(stream), 507048, "rank 1 did not take part");
    OK(HcclCommDestroy(comms[0]));
    OK(HcclCommDestroy(comms[1]));
}

static void test_a_synchronisation_that_timed_out_can_be_repeated(void **state)
{
    (void)state;
    start("");
    void *comms[2], *first, *second, *other, *buffer = words(V(1));
    OK(HcclCommInitAll(2, (int32_t[]){0, 1}, comms));
    OK(HcclAllReduce(buffer, buffer, 1, H_FP32, SUM, comms[0], stream));
    FAILS(aclrtSynchronizeStreamWithTimeout(stream, 10), 507046, "in time");

    OK(aclrtGetCurrentContext(&first));
    OK(aclrtCreateContext(&second, 1));
    OK(aclrtCreateStream(&other));
    void *theirs = words(V(2));
    OK(HcclAllReduce(theirs, theirs, 1, H_FP32, SUM, comms[1], other));
    OK(aclrtDestroyStream(other));
    OK(aclrtFree(theirs));
    OK(aclrtDestroyContext(second));
    OK(aclrtSetCurrentContext(first));
    expect_words(buffer, V(3));

    OK(HcclBarrier(comms[0], stream));
    FAILS(aclrtSynchronizeStreamWithTimeout(stream, 10), 507046, "in time");
    OK(aclrtStreamAbort(stream));
    OK(HcclCommDestroy(comms[0]));
    OK(HcclCommDestroy(comms[1]));
}

static void test_wrong_calls_are_refused(void **state)
{
    (void)state;
    start("");
    char path[] = "/tmp/standin-XXXXXX", name[128], *buffer = device_bytes(16, NULL);
    int file = mkstemp(path);
    dprintf(file, "{\"server_list\": [{\"device\": [{\"device_id\": \"0\", \"rank_id\": \"0\"}]}]}");
    close(file);
    int code = HcclCommInitClusterInfo(path, 0, &comm);
    unlink(path);
    OK(code);
    OK(HcclGetRankSize(comm, &n_ranks));
    OK(HcclGetRankId(comm, &rank));
    OK(HcclGetCommName(comm, name));
    assert_true(n_ranks == 1 && rank == 0 && name[0]);
    FAILS(HcclAllReduce(buffer, buffer, 5, H_FP32, SUM, comm, stream), 1, "one live allocation");
    FAILS(HcclAllReduce(name, buffer, 1, H_FP32, SUM, comm, stream), 1, "sendBuf");
    FAILS(HcclAllReduce(buffer, buffer + 4, 2, H_FP32, SUM, comm, stream), 1, "overlaps");
    FAILS(HcclAllReduce(buffer, buffer, 1, H_UINT8, SUM, comm, stream), 5, "UINT8");
    FAILS(HcclAllReduce(buffer, buffer, 1, H_BF16, PRODUCT, comm, stream), 5, "HcclReduceOp");
    FAILS(HcclBroadcast(buffer, 1, H_E4M3, 0, comm, stream), 5, "Ascend910_9382");
    FAILS(HcclBroadcast(buffer, 1, H_FP32, 1, comm, stream), 1, "no rank 1");
    OK(HcclCommDestroy(comm));
    FAILS(HcclBarrier(comm, stream), 2, "destroyed");

    OK(HcclGetRootInfo(&roots[0]));
    OK(HcclCommInitRootInfo(1, &roots[0], 0, &comm));
    OK(HcclCommDestroy(comm));
    FAILS(HcclCommInitRootInfo(1, &roots[0], 0, &comm), 1, "serves one");
    FAILS(HcclCommInitRootInfo(1, &(HcclRootInfo){0}, 0, &comm), 1, "4108 bytes");
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "rank") == 0)
        return be_a_rank();
    const struct CMUnitTest tests[] = {
        TEST(test_every_collective),
        TEST(test_ranks_must_agree),
        TEST(test_a_dead_peer_is_an_error),
        TEST(test_waits_end),
        TEST(test_a_synchronisation_that_timed_out_can_be_repeated),
        TEST(test_wrong_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
