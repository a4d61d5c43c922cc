/* Usage: count_traffic FOLDER TP PP DP EP CP
 * Prints, as JSON, what one token of a model costs under a layout. It reads only config.json. */
#include <stdio.h>

#include "backend/count/count.h"
#include "divided_model.h"
#include "engine/device.h"
#include "plan/budget.h"

struct costs {
    struct traffic traffic;
    uint64_t weight_bytes, token_bytes;
};

static struct costs costs_of(struct model *m, const struct device *device, int rank)
{
    const struct budget budget = {.layout = m->layout, .step = {1, 1, 1, 1}};
    struct backend *counter = count_backend_new(device);
    struct step_tensors step = {0};
    struct error cannot_fail;
    const uint64_t weight_bytes = model_take_place(m, rank);
    weights_load(&m->weights, counter, &cannot_fail);
    budget_allocate(&budget, m, counter, &step, &cannot_fail);
    struct stream s = count_stream(counter);
    model_forward(&s, m, &step.batch, step.ids);
    const struct costs costs = {count_traffic(counter), weight_bytes,
                                budget_page_bytes(m, device, &m->place) / PAGE_TOKENS / m->layout.cp};
    backend_close(counter);
    return costs;
}

int main(int argc, char **argv)
{
    if (argc != 1 + MODEL_ARGUMENTS)
        return 2;
    struct error err;
    struct model *m = divided_model_open(argv + 1, &err);
    struct device *device = m ? device_new((struct device_options){.n_threads = 1}, &err) : NULL;
    if (!device) {
        fprintf(stderr, "%s\n", err.message);
        model_close(m);
        return 1;
    }
    for (int rank = 0; rank < layout_ranks(&m->layout); rank++) {
        const struct costs c = costs_of(m, device, rank);
        printf("%s{\"layers\": %d, \"collectives\": %d, \"sent_bytes\": %.0f, \"weight_bytes\": %llu, "
               "\"token_bytes\": %llu}",
               rank ? ", " : "[", m->place.layers.n, c.traffic.n_collectives, c.traffic.sent_bytes,
               (unsigned long long)c.weight_bytes, (unsigned long long)c.token_bytes);
    }
    puts("]");
    model_close(m);
    free(device);
    return 0;
}
