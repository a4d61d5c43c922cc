/* The keeper is a small process between the driver and the mpirun that it starts.
 *
 *     driver --- keeper --- mpirun --- ranks
 *
 * It sleeps until mpirun ends, or the driver lets go or dies. Then it kills all that is below it, stopped or
 * not, and removes Open MPI's files. Neither a killed driver nor a killed mpirun could do that. */
#pragma once

#include "comm/mpi/invitation.h"

struct keeper;

struct keeper *keeper_start(int n_ranks, const struct invitation *v, struct error *err);

/* Readable once mpirun or the keeper has ended. */
int keeper_fd(const struct keeper *k);
void keeper_tell_end(struct keeper *k, struct error *out);

/* See mpirun_confine. Call it once a rank has started: mpirun listens by then. */
void keeper_confine_mpirun(const struct keeper *k);

/* Adds what mpirun has printed, if anything, to the message. */
void keeper_quote_mpirun(const struct keeper *k, struct error *failure);

/* The first returns at once; the second when all are gone. Both take NULL. */
void keeper_release(struct keeper *k);
void keeper_free(struct keeper *k);

/* In the keeper's process this does its job, and returns true. */
bool keeper_run_if_asked(void);

/* In a rank that a keeper has started, this gives the driver's invitation. */
bool keeper_invitation(struct invitation *out);
