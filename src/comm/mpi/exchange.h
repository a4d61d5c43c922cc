/* The fabric, on MPI's point-to-point messages. One thread exchanges; any other may watch or close it. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "comm/fabric.h"

struct mpi_fabric;

/* After `on_failure`, the exchange never returns. MPI need not be initialised yet. */
struct mpi_fabric *mpi_fabric_new(int n_ranks, void (*on_failure)(void *context, const struct error *err),
                                  void *context);
struct fabric *mpi_fabric_face(struct mpi_fabric *f);

/* Returns when MPI is no longer in use. No exchange returns after it, be it running or yet to come. */
void mpi_fabric_close(struct mpi_fabric *f);

/* Rises as exchanges begin, move bytes and end. */
uint64_t mpi_fabric_progress(const struct mpi_fabric *f);

/* A rank that the running exchange waits for, or -1 if none is running. */
int mpi_fabric_awaited(const struct mpi_fabric *f);
