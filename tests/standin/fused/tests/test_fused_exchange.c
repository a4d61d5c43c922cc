/* Dispatch and Combine between two processes. Expert e multiplies its rows by 2^e. */
#include "harness.h"

#include <sys/wait.h>
#include <unistd.h>

OPERATOR(aclnnMoeDistributeDispatchV2, Tensor, Tensor, Tensor, Tensor, Tensor, const char *, i64, i64, i64,
         const char *, i64, i64, i64, i64, i64, i64, i64, i64, const char *, Tensor, Tensor, Tensor, Tensor,
         Tensor, Tensor, Tensor);
OPERATOR(aclnnMoeDistributeCombineV2, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor,
         Tensor, Tensor, Tensor, const char *, i64, i64, i64, const char *, i64, i64, i64, i64, i64, i64, i64,
         i64, i64, const char *, Tensor);

static const i64 W = 1024, ROOM = 12;
static const double CHOICES[2][6] = {{3, 0, 2, 3, 1, 0}, {0, 3, 2, 0, 3, 1}};
static int rank;
static char group[128];

struct exchange {
    Tensor x, experts, weights, mask, rows, scales, notes, per_expert, counts, row_weights, out;
    i64 batch, global_batch, quant_mode, rank;
};

static int dispatch(struct exchange c)
{
    return CALL(aclnnMoeDistributeDispatchV2, c.x, c.experts, NULL, c.mask,
                chip == CHIP_A2 ? c.weights : NULL, group, 2, c.rank, 4, "", 0, 0, 0, 0, 0, c.quant_mode,
                c.global_batch, 1, NULL, c.rows, c.scales, c.notes, c.per_expert, c.counts, NULL,
                c.row_weights);
}

static int combine(struct exchange c)
{
    return CALL(aclnnMoeDistributeCombineV2, c.rows, c.experts, c.notes, c.counts, c.weights, NULL, c.mask,
                NULL, NULL, NULL, c.row_weights, NULL, group, 2, c.rank, 4, "", 0, 0, 0, 0, 0, c.global_batch,
                0, 0, 0, NULL, c.out);
}

static struct exchange make_exchange(i64 batch, i64 global_batch)
{
    return (struct exchange){
        .x = noise(BFLOAT16, S(batch, W)),
        .experts = tensor(INT32, S(batch, 2), CHOICES[rank]),
        .weights = noise(FLOAT, S(batch, 2)),
        .rows = blank(BFLOAT16, S(ROOM, W)),
        .notes = blank(INT32, S(ROOM * 128)),
        .per_expert = blank(INT64, S(2)),
        .counts = blank(INT32, S(chip == CHIP_A2 ? 28 : 4)),
        .row_weights = chip == CHIP_A2 ? blank(FLOAT, S(ROOM)) : NULL,
        .out = blank(BFLOAT16, S(batch, W)),
        .batch = batch,
        .global_batch = global_batch,
        .rank = rank,
    };
}

/* `loads` are the rows that each of the four experts must get. */
static void round_trip(struct exchange c, i64 n_active, const double *loads, double error)
{
    OK(dispatch(c));
    loads += rank ? 2 : 0;
    HOLDS(c.per_expert, loads, 0);
    double *rows = read_all(c.rows), *scales = c.scales ? read_all(c.scales) : NULL;
    i64 n_rows = (i64)(loads[0] + loads[1]);
    assert_true(c.quant_mode == 2 || isnan(rows[n_rows * W]));
    for (i64 i = 0; i < n_rows * W; i++) {
        rows[i] = ldexp(rows[i], 2 * rank + (i >= (i64)loads[0] * W));
        if (scales)
            rows[i] *= scales[i / (c.quant_mode == 2 ? W : 32)];
    }
    c.rows = tensor(BFLOAT16, S(ROOM, W), rows);
    OK(combine(c));
    double *x = read_all(c.x), *w = read_all(c.weights), *wanted = nans(c.batch * W);
    for (i64 i = 0; i < n_active * W; i++) {
        i64 choice = i / W * 2;
        wanted[i] = x[i] * (w[choice] * exp2(CHOICES[rank][choice]) +
                            w[choice + 1] * exp2(CHOICES[rank][choice + 1]));
    }
    HOLDS(c.out, wanted, error);
}

static void round_trips(void)
{
    round_trip(make_exchange(3, 0), 3, VALUES(4, 2, 2, 4), BF16_ERROR);
    round_trip(make_exchange(rank ? 1 : 3, 6), rank ? 1 : 3, VALUES(3, 1, 1, 3), BF16_ERROR);

    struct exchange c = make_exchange(3, 0);
    c.mask = tensor(BOOLEAN, S(3), VALUES(rank, rank, 0));
    round_trip(c, rank ? 2 : 0, VALUES(2, 0, 1, 1), BF16_ERROR);

    c = make_exchange(3, 0);
    c.quant_mode = chip == CHIP_950 ? 4 : 2;
    c.rows = blank(chip == CHIP_950 ? E4M3 : INT8, S(ROOM, W));
    c.scales = chip == CHIP_950 ? blank(E8M0, S(ROOM, W / 32)) : blank(FLOAT, S(ROOM));
    round_trip(c, 3, VALUES(4, 2, 2, 4), chip == CHIP_950 ? 0.15 : 0.02);
}

static void refusals(void)
{
    struct exchange c = make_exchange(3, 0);
    FAILS_WITH(dispatch, c, rank = 1 - rank, TILING, "epRankId");
    FAILS_WITH(dispatch, c, x = noise(BFLOAT16, S(3, chip == CHIP_A2 ? 1000 : 512)), TILING, "hidden size");
    FAILS_WITH(dispatch, c, x = noise(FLOAT, S(3, W)), INVALID, "x is");
    FAILS_WITH(dispatch, c, experts = blank(INT32, S(3, 5)), TILING, "expertIds");
    FAILS_WITH(dispatch, c, rows = blank(BFLOAT16, S(ROOM - 1, W)), TILING, "expandXOut");
    FAILS_WITH(dispatch, c, global_batch = 4, TILING, "globalBS");
    FAILS_WITH(dispatch, c, quant_mode = 4, chip == CHIP_950 ? INVALID : TILING, "");
    FAILS_WITH(combine, c, weights = noise(BFLOAT16, S(3, 2)), INVALID, "expertScales");
    FAILS_WITH(dispatch, c, experts = tensor(INT32, S(3, 2), VALUES(0, 1, 2, 4, 0, 1)), BAD_INDEX,
               "4 experts");
    FAILS_WITH(dispatch, c, experts = tensor(INT32, S(3, 2), VALUES(0, 1, 2, 2, 0, 1)), BAD_INDEX, "twice");
    FAILS_WITH(dispatch, c, mask = tensor(BOOLEAN, S(3), VALUES(1, 0, 1)), BAD_INDEX, "xActiveMask");
    OK(dispatch(c));
    FAILS_WITH(combine, c, notes = tensor(INT32, S(ROOM * 128), zeros(ROOM * 128)), BAD_INDEX,
               "assistInfoForCombine");
    FAILS_WITH(combine, c, experts = tensor(INT32, S(3, 2), CHOICES[1 - rank]), BAD_INDEX, "expertIds");
    assert_int_not_equal(dispatch(make_exchange(2 + rank, 0)), 0);
    assert_non_null(strstr(aclGetRecentErrMsg(), "batch 2"));
}

static void small_buffer(void)
{
    struct exchange c = make_exchange(3, 400);
    c.rows = blank(BFLOAT16, S(800, W));
    c.notes = blank(INT32, S(102400));
    c.counts = blank(INT32, S(chip == CHIP_A2 ? 1604 : 4));
    FAILS(dispatch(c), TILING, "HCCL_BUFFSIZE is 5");
}

static void be_rank(const int channel[2], void (*body)(void))
{
    HcclRootInfo info;
    void *comm;
    close(channel[rank]);
    /* A failed check must end this process, and not go on to the next test. */
    start_chip(rank, "CMOCKA_TEST_ABORT=1 HCCL_BUFFSIZE=5");
    if (rank == 0) {
        assert_int_equal(HcclGetRootInfo(&info), 0);
        assert_int_equal(write(channel[1], &info, sizeof info), sizeof info);
    } else {
        for (ssize_t n = 0, got; n < (ssize_t)sizeof info; n += got)
            assert_true((got = read(channel[0], info.internal + n, sizeof info - n)) > 0);
    }
    assert_int_equal(HcclCommInitRootInfo(2, &info, rank, &comm), 0);
    assert_int_equal(HcclGetCommName(comm, group), 0);
    body();
    _exit(HcclCommDestroy(comm));
}

static void on_two_ranks(void (*body)(void))
{
    int channel[2], statuses[2] = {-1, -1};
    pid_t children[2] = {0};
    assert_int_equal(pipe(channel), 0);
    for (rank = 0; rank < 2; rank++)
        if ((children[rank] = fork()) == 0)
            be_rank(channel, body);
    close(channel[0]);
    close(channel[1]);
    for (int i = 0; i < 2; i++)
        assert_true(children[i] > 0 && waitpid(children[i], &statuses[i], 0) == children[i]);
    assert_int_equal(statuses[0], 0);
    assert_int_equal(statuses[1], 0);
}

DEFINE_TEST(tokens_come_back_from_their_experts)
{
    on_two_ranks(round_trips);
}

DEFINE_TEST(bad_calls_fail)
{
    on_two_ranks(refusals);
    on_two_ranks(small_buffer);
}

ON_EACH_CHIP(cmocka_unit_test(tokens_come_back_from_their_experts), cmocka_unit_test(bad_calls_fail))
