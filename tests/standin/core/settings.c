/* What the environment chooses. */
#include "standin.h"

#include <stdlib.h>
#include <string.h>

enum chip standin_chip(void)
{
    const char *name = getenv("ASCEND_STANDIN_SOC");
    if (name && strcmp(name, "Ascend910B2") == 0)
        return CHIP_A2;
    return name && strcmp(name, "Ascend950DT_9582") == 0 ? CHIP_950 : CHIP_A3;
}
