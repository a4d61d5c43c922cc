/* Loops of one multiplying instruction on registers. No kernel with those inputs can be faster. */
#pragma once

#include "kernels/gemm.h"

struct peak_loop {
    unsigned needs; /* enum cpu_feature */
    enum gemm_input input;
    int turn_operations; /* a multiply-add is two */
    void (*run)(int n_turns);
};

/* The widest for these inputs; or else for f32, which is what such inputs would be widened to. */
const struct peak_loop *peak_choose(unsigned features, enum gemm_input input);
