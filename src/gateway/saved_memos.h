/* Keeps the affinity table in the state folder across an orderly restart, so that conversations keep their
 * replica and version, and stored responses can still be found. A failure is only logged. The file is text:
 *
 *     cairn conversations 1
 *     r ID URL                                            for each replica
 *     m KEY VERSION REPLICA PREFILL TOKENS USES ONGOING   for each memo
 *     end
 *
 * Numbers are hexadecimal. It holds hashes, and nothing of any prompt or id. */
#pragma once

#include "gateway/affinity.h"
#include "gateway/fleet.h"

void memos_save(const struct affinity *a, const struct fleet *f, const char *folder);

/* Replicas are known by their URLs, so the fleet must have them by now. */
void memos_restore(struct affinity *a, const struct fleet *f, const char *folder);
