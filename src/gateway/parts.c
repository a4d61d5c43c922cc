#include "gateway/part.h"
#include "gateway/rollout/rollout.h"
#include "gateway/scaling/launcher.h"
#include "gateway/scaling/scaler.h"
#include "gateway/web/page.h"

const struct gateway_part *const gateway_parts[] = {
    /* scaler.h has the reason for this order. */
    &launcher_part, &rollout_part, &scaler_part, &page_part, NULL,
};
