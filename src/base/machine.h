/* What this process may use of the machine, once affinity and control groups (v1 or v2) have had their say.
 * `root` goes before /proc and /sys: it is "" outside tests. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The CPU quota in cores, rounded down; INT_MAX if there is none. */
int machine_cpu_quota(const char *root);

/* Physical cores in the affinity mask, and no more than the CPU quota rounded down. At least one. */
int machine_cores(const char *root);

/* Memory that can be taken without swapping, or passing the limit of a control group or of `ulimit`. */
uint64_t machine_spare_memory(const char *root);

/* This process's resident memory: now, and at its peak. */
uint64_t process_memory(void);
uint64_t process_peak_memory(void);
