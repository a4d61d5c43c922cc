/* Looking among the layouts that the engine accepts. --ep changes nothing but the experts, so each choice of
 * the other four is paired with its best. */
#pragma once

#include "plan/planner/planner.h"

struct verdicts {
    struct verdict *list;
    size_t count, capacity;
};

void verdicts_add(struct verdicts *all, struct verdict v);
void verdicts_free(struct verdicts *all);

/* Best first: those that meet the limits, by throughput; those that fit, by how near they come; and then
 * those nearest to fitting. Of layouts that cannot fit there are only a few. It is empty if no layout is
 * accepted. */
struct verdicts search_all(struct planner *p, int n_devices);

/* Only the best that fits and meets the limits, if any does. */
bool search_best(struct planner *p, int n_devices, enum duty duty, struct verdict *out);

/* The same, for the fewest devices from `least` on. */
bool search_fewest(struct planner *p, int least, struct verdict *out);

/* Whether the engine accepts some layout of so many ranks. */
bool search_accepts(const struct planner *p, int n_devices);

struct pools {
    struct verdict prefill, decode;
    double handover_s;
    struct forecast forecast;
};

enum { MAX_SPLITS = 7 };

/* Splits the devices near each eighth, or a large number near each quarter, and always between nodes. Returns
 * the number of splits in which both pools work, best first.
 */
int search_pools(struct planner *p, int n_devices, struct pools out[MAX_SPLITS]);
