/* Big operators built from small ones, for the back ends that do not fuse them. */
#pragma once

#include "backend/ops.h"

void compose_mla_prolog(struct stream *s, const struct mla_prolog_op *op);
