/* Joins the scaling policy to a gateway: shows it each pool, and carries its moves out through the launcher.
 * Without a start command it only exports how many replicas are wanted.
 *
 * It ticks after the launcher and after rollouts, so a place that a rollout has freed is the rollout's. */
#pragma once

#include "gateway/part.h"

extern const struct gateway_part scaler_part;
