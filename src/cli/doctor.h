/* The parts of `cairn doctor`. Each adds its facts to a report, and its checks to the list "checks". */
#pragma once

#include "backend/backend.h"
#include "base/json.h"

/* `outcome` is "ok", "failed" or "skipped". */
void doctor_add_check(json_t *report, const char *name, const char *outcome, const char *detail);

/* Fails only if it cannot examine the device at all. */
bool doctor_examine_ascend(json_t *report, struct device_options options, struct error *err);
void doctor_print_ascend(const json_t *report);
