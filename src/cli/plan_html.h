/* The report of `cairn plan --html`: one page that needs no script and no other file. */
#pragma once

#include "base/json.h"

/* `report` is what --json prints. Adds the page to `out`. */
void plan_html(const json_t *report, struct buffer *out);
