/* The first arguments of the tools that count: FOLDER TP PP DP EP CP. Only config.json is read. */
#pragma once

#include <stdlib.h>

#include "model/model.h"

enum { MODEL_ARGUMENTS = 6 };

static inline struct model *divided_model_open(char *const arguments[MODEL_ARGUMENTS], struct error *err)
{
    struct layout layout = ONE_RANK;
    int *const numbers[] = {&layout.tp, &layout.pp, &layout.dp, &layout.ep, &layout.cp};
    for (int i = 1; i < MODEL_ARGUMENTS; i++)
        *numbers[i - 1] = (int)strtol(arguments[i], NULL, 10);
    struct model *m = model_open(arguments[0], (struct model_options){.random_weights = true}, err);
    if (!m || model_divide(m, &layout, 0, err))
        return m;
    model_close(m);
    return NULL;
}
