/* Finding out what this machine has. */
#pragma once

#include "backend/ascend/ascend.h"

bool ascend_probe(const struct cann *cann, struct ascend_facts *facts, struct error *err);
