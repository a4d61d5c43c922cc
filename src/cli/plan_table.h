/* What `cairn plan` prints for people. */
#pragma once

#include "base/json.h"

/* `report` is what --json prints. At most `n_rows` layouts are shown. */
void plan_print(const json_t *report, int n_rows);
