/* A rank's life: it loads its part of the model, and carries out the driver's orders. */
#pragma once

#include "comm/ranks.h"

rank_work worker_run;
