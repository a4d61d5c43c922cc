#include "backend/cpu/top_k.h"

#include <stdbool.h>

#include "base/random.h"

static void swap(ranked *a, ranked *b)
{
    const ranked was = *a;
    *a = *b;
    *b = was;
}

/* Puts a random item where it belongs in descending order of `item & mask`, and returns that place. It does
 * not branch on the comparisons, which no predictor could guess. */
static int partition(ranked *items, int n, ranked mask, struct random *random)
{
    swap(&items[random_below(random, n)], &items[n - 1]);
    const ranked pivot = items[n - 1] & mask;
    int n_above = 0;
    for (int i = 0; i < n - 1; i++) {
        const bool above = (items[i] & mask) > pivot;
        swap(&items[i], &items[n_above]);
        n_above += above;
    }
    swap(&items[n_above], &items[n - 1]);
    return n_above;
}

void select_best(ranked *items, int n, int k)
{
    struct random random = {0};
    while (n > 1) {
        const int place = partition(items, n, UINT64_MAX, &random);
        if (place == k - 1)
            return;
        if (place >= k) {
            n = place;
        } else {
            items += place + 1;
            n -= place + 1;
            k -= place + 1;
        }
    }
}

static void sort_range(ranked *items, int n, struct random *random)
{
    while (n > 1) {
        const int place = partition(items, n, UINT32_MAX, random); /* the low half is the index, inverted */
        sort_range(items, place, random);
        items += place + 1;
        n -= place + 1;
    }
}

void sort_by_index(ranked *items, int n)
{
    sort_range(items, n, &(struct random){0});
}

void running_top_trim(struct running_top *top)
{
    if (top->count <= top->k)
        return;
    select_best(top->items, top->count, top->k);
    top->count = top->k;
    top->floor = top->items[top->k - 1];
}
