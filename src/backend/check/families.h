/* The cases, by the file that has them. */
#pragma once

#include "backend/check/trial.h"

typedef void case_function(struct trial *t);

/* rows.c */
case_function case_moves, case_embed, case_gates, case_norm, case_residual_mix, case_rotation, case_linear,
    case_gated_linear, case_head_linear;

/* recurrent.c */
case_function case_conv_prefill, case_conv_decode, case_kda_prefill, case_kda_extremes, case_kda_softplus,
    case_kda_decode;

/* attention.c */
case_function case_cache_write, case_prolog, case_topk, case_spread_topk, case_dense_attention,
    case_picture_attention, case_sparse_attention, case_spread_attention;

/* experts.c */
case_function case_route, case_route_in_groups, case_mxfp4_experts, case_bf16_experts, case_exchange;
