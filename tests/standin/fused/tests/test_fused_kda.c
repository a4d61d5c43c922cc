/* The convolution and the two forms of the gated delta rule. */
#include "harness.h"

OPERATOR(aclnnCausalConv1dFn, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor,
         Tensor, const char *, i64, i64, Tensor);
OPERATOR(aclnnCausalConv1dUpdate, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor,
         const char *, i64, i64, Tensor);
OPERATOR(aclnnChunkKdaFwd, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Ints, Ints,
         const char *, double, i64, bool, double, bool, bool, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor,
         Tensor, Tensor, Tensor, Tensor, Tensor);
OPERATOR(aclnnRecurrentKda, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor,
         Tensor, const char *, double, bool, bool, bool, bool, bool, bool, bool, double, bool, Tensor,
         Tensor);

static const i64 W = 64;

struct convolution {
    Tensor x, weight, states, starts, slots, modes, y;
};

static int prefill(struct convolution c)
{
    return CALL(aclnnCausalConv1dFn, c.x, c.weight, c.states, NULL, c.starts, c.slots, c.modes, NULL, NULL,
                NULL, NULL, "silu", -1, 0, c.y);
}

static int decode(struct convolution c)
{
    return CALL(aclnnCausalConv1dUpdate, c.x, c.weight, c.states, NULL, NULL, c.slots, NULL, NULL, NULL,
                "silu", -1, -1, c.y);
}

static void convolve_token(const double *x, const double *weight, double *state, double *y)
{
    for (i64 i = 0; i < W; i++) {
        double sum = weight[3 * W + i] * x[i];
        for (i64 row = 0; row < 3; row++) {
            sum += weight[row * W + i] * state[row * W + i];
            state[row * W + i] = row < 2 ? state[(row + 1) * W + i] : x[i];
        }
        y[i] = sum * logistic(sum);
    }
}

DEFINE_TEST(convolution)
{
    /* Five tokens that resume slot 2, one that is skipped, and two that start afresh in slot 0. */
    struct convolution c = {noise(BFLOAT16, S(8, W)),
                            noise(BFLOAT16, S(4, W)),
                            noise(BFLOAT16, S(3, 3, W)),
                            tensor(INT32, S(4), VALUES(0, 5, 6, 8)),
                            tensor(INT32, S(3), VALUES(2, -1, 0)),
                            tensor(INT32, S(3), VALUES(1, 1, 0)),
                            blank(BFLOAT16, S(8, W))};
    struct convolution step = {.x = noise(BFLOAT16, S(3, 1, W)),
                               .weight = c.weight,
                               .states = c.states,
                               .slots = c.slots,
                               .y = blank(BFLOAT16, S(3, 1, W))};
    if (chip != CHIP_950) {
        FAILS(prefill(c), WRONG_CHIP, "Ascend910");
        FAILS(decode(step), WRONG_CHIP, "Ascend910");
        return;
    }
    double *x = read_all(c.x), *weight = read_all(c.weight), *states = read_all(c.states), *y = zeros(8 * W);
    memset(states, 0, 3 * W * sizeof *states);
    for (i64 t = 0; t < 8; t += 1 + (t == 4))
        convolve_token(x + t * W, weight, states + (t < 5 ? 6 * W : 0), y + t * W);
    OK(prefill(c));
    HOLDS(c.y, y, BF16_ERROR);
    HOLDS(c.states, states, 0);

    x = read_all(step.x), y = zeros(3 * W);
    convolve_token(x, weight, states + 6 * W, y);
    convolve_token(x + 2 * W, weight, states, y + 2 * W);
    OK(decode(step));
    HOLDS(step.y, y, BF16_ERROR);
    HOLDS(c.states, states, 0);

    FAILS_WITH(prefill, c, states = view(noise(BFLOAT16, S(3, 3, 2 * W)), S(3, 3, W), S(6 * W, 2 * W, 1), 0),
               INVALID, "convStatesRef");
    FAILS_WITH(prefill, c, states = noise(FLOAT, S(3, 3, W)), INVALID, "convStatesRef");
    FAILS_WITH(prefill, c, weight = noise(BFLOAT16, S(5, W)), TILING, "weight");
    FAILS_WITH(prefill, c, starts = NULL, TILING, "queryStartLoc");
    FAILS_WITH(prefill, c, starts = tensor(INT32, S(4), VALUES(0, 5, 6, 7)), BAD_INDEX, "queryStartLoc");
    FAILS_WITH(prefill, c, slots = tensor(INT32, S(3), VALUES(2, 2, 0)), BAD_INDEX, "twice");
    FAILS_WITH(decode, step, slots = tensor(INT32, S(3), VALUES(3, 1, 0)), BAD_INDEX, "cacheIndices");
    FAILS_WITH(decode, step, x = noise(BFLOAT16, S(3, W)), TILING, "x has shape");
}

static const i64 N = 12, H = 2, K = 128, STATE = (i64)128 * 128;

struct kda {
    Tensor q, k, v, g, beta, a_log, dt_bias, states, out;
    Tensor final, aqk; /* of the chunked form */
    Ints host_starts;
    i64 chunk_size;
    Tensor starts, slots; /* of the recurrent form */
    double lower_bound;
};

static struct kda make_kda(void)
{
    return (struct kda){
        .q = noise(BFLOAT16, S(N, H, K)),
        .k = uniform(BFLOAT16, S(N, H, K), -0.15, 0.15),
        .v = noise(BFLOAT16, S(N, H, K)),
        .g = uniform(FLOAT, S(N, H, K), -6, 1),
        .beta = uniform(FLOAT, S(N, H), 0, 1),
        .a_log = noise(FLOAT, S(H)),
        .dt_bias = noise(FLOAT, S(H * K)),
        .out = blank(BFLOAT16, S(N, H, K)),
        .lower_bound = -5,
    };
}

static int chunked(struct kda c)
{
    return CALL(aclnnChunkKdaFwd, c.q, c.k, c.v, c.g, c.beta, c.a_log, c.dt_bias, c.states, c.host_starts,
                NULL, "TND", 0.3, c.chunk_size, true, c.lower_bound, true, false, c.out, c.final, NULL, c.aqk,
                blank(BFLOAT16, S(H, N, 64)), NULL, NULL, NULL, NULL, NULL, NULL);
}

static int recurrent(struct kda c)
{
    return CALL(aclnnRecurrentKda, c.q, c.k, c.v, c.g, c.beta, c.states, c.starts, c.slots, c.a_log,
                c.dt_bias, NULL, "TND", 0.3, false, true, true, true, true, false, true, c.lower_bound, true,
                c.out, c.states);
}

/* One head over some tokens. `raw`: q, k and beta are still to be normalised, and the state is [V, K]. */
static void delta_rule(struct kda c, i64 first, i64 end, i64 head, bool raw, double *state, double *out)
{
    double *all_q = read_all(c.q), *all_k = read_all(c.k), *v = read_all(c.v), *g = read_all(c.g),
           *betas = read_all(c.beta);
    double rate = exp(read_all(c.a_log)[head]), *bias = read_all(c.dt_bias) + head * K;
    for (i64 row = first * H + head; row < end * H; row += H) {
        double *q = all_q + row * K, *k = all_k + row * K, beta = raw ? logistic(betas[row]) : betas[row];
        double q_norm = raw ? sqrt(dot(q, q, K) + 1e-6) : 1, k_norm = raw ? sqrt(dot(k, k, K) + 1e-6) : 1;
        i64 k_step = raw ? 1 : K, v_step = raw ? K : 1;
        for (i64 j = 0; j < K; j++) {
            double *s = state + j * v_step, recalled = 0, answer = 0;
            for (i64 i = 0; i < K; i++) {
                s[i * k_step] *= exp(-5 * logistic(rate * (g[row * K + i] + bias[i])));
                recalled += s[i * k_step] * k[i] / k_norm;
            }
            for (i64 i = 0; i < K; i++) {
                s[i * k_step] += beta * (v[row * K + j] - recalled) * k[i] / k_norm;
                answer += s[i * k_step] * q[i] / q_norm;
            }
            out[row * K + j] = 0.3 * answer;
        }
    }
}

DEFINE_TEST(chunk_kda)
{
    struct kda c = make_kda();
    c.states = noise(FLOAT, S(2, H, K, K));
    c.final = blank(FLOAT, S(2, H, K, K));
    c.aqk = blank(BFLOAT16, S(H, N, 64));
    c.host_starts = ints(S(0, 3, N));
    c.chunk_size = 64;
    double *states = read_all(c.states), *out = zeros(N * H * K);
    for (i64 head = 0; head < H; head++) {
        delta_rule(c, 0, 3, head, false, states + head * STATE, out);
        delta_rule(c, 3, N, head, false, states + (H + head) * STATE, out);
    }
    OK(chunked(c));
    HOLDS(c.out, out, BF16_ERROR);
    HOLDS(c.final, states, F32_ERROR);
    FAILS_WITH(chunked, c, aqk = NULL, NULL_POINTER, "aqkOut");
    FAILS_WITH(chunked, c, a_log = NULL, NULL_POINTER, "aLog");
    FAILS_WITH(chunked, c, a_log = noise(FLOAT, S(128)), INVALID, "aLog");
    FAILS_WITH(chunked, c, chunk_size = 32, INVALID, "chunkSize");
    FAILS_WITH(chunked, c, chunk_size = 128, INVALID, "aqkOut");
    FAILS_WITH(chunked, c, lower_bound = -6, INVALID, "lowerBound");
    FAILS_WITH(chunked, c, host_starts = ints(S(0, 3, N - 1)), INVALID, "cuSeqlens");
    FAILS_WITH(chunked, c, final = c.states, INVALID, "overlaps");
}

DEFINE_TEST(recurrent_kda)
{
    /* A pool with a gap after each slot. Three tokens stay in slot 2; two go from slot 0 on to slot 1. */
    struct kda c = make_kda();
    const i64 slot = 3 * STATE;
    c.states = view(noise(FLOAT, S(3, slot)), S(3, H, K, K), S(slot, STATE, K, 1), 0);
    c.starts = tensor(INT64, S(4), VALUES(0, 3, 3, 5));
    c.slots = tensor(INT32, S(N), VALUES(2, 2, 2, 0, 1, -1, -1, -1, -1, -1, -1, -1));
    double *states = read_all(c.states), *out = nans(N * H * K);
    for (i64 head = 0; head < H; head++) {
        double *s = states + head * STATE;
        delta_rule(c, 0, 3, head, true, s + 2 * slot, out);
        delta_rule(c, 3, 4, head, true, s, out);
        delta_rule(c, 4, 5, head, true, memcpy(s + slot, s, STATE * sizeof *s), out);
    }
    OK(recurrent(c));
    HOLDS(c.out, out, BF16_ERROR);
    HOLDS(c.states, states, F32_ERROR);
    FAILS_WITH(recurrent, c, q = noise(FLOAT, S(N, H, K)), INVALID, "query");
    FAILS_WITH(recurrent, c, states = view(c.states, S(3, H, K, K), S(slot, STATE, 1, K), 0), INVALID,
               "not dense");
    FAILS_WITH(recurrent, c, slots = tensor(INT32, S(3), VALUES(0, 1, 2)), INVALID, "ssmStateIndices");
    FAILS_WITH(recurrent, c, starts = tensor(INT32, S(2), VALUES(0, 6)), BAD_INDEX, "ssmStateIndices has -1");
    FAILS_WITH(recurrent, c, starts = tensor(INT32, S(3), VALUES(0, 1, 2)), BAD_INDEX, "two sequences");
    c.starts = NULL;
    c.slots = tensor(INT32, S(N), zeros(N));
    if (chip == CHIP_950)
        OK(recurrent(c));
    else
        FAILS(recurrent(c), BAD_INDEX, "12 tokens");
}

ON_EACH_CHIP(CASE(convolution), CASE(chunk_kda), CASE(recurrent_kda))
