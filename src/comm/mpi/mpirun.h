/* How to run mpirun for ranks on this host alone. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Its path, which the caller frees. */
char *mpirun_find(struct error *err);

/* This program's path, which the caller frees. */
char *own_program(struct error *err);

/* Turns this process, which has one thread, into mpirun. Open MPI keeps all its files in `folder`. */
void mpirun_become(const char *n_ranks, const char *folder, struct error *err);

/* Open MPI 4's mpirun listens for its daemons on all interfaces, whatever it is told, and trusts who calls.
 * This ties its listeners to loopback, if the system lets us: Linux 5.7, and the right to trace a child. */
void mpirun_confine(pid_t mpirun);
