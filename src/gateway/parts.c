#include "gateway/part.h"

const struct gateway_part *const gateway_parts[] = {
    NULL,
};
