/* Where the driver lets its ranks in: the other side of invitation.h. Callers without the secret are dropped,
 * and can hold up nobody. One thread at a time. */
#pragma once

#include "comm/mpi/invitation.h"

struct door;

/* Listens on an abstract socket. With `lends_stderr`, ranks get this process's standard error. */
struct door *door_open(bool lends_stderr, struct error *err);
void door_close(struct door *d);

/* Listens on all of this host's addresses as well. */
bool door_add_tcp(struct door *d, struct error *err);

const struct invitation *door_invitation(const struct door *d);

/* Readable when door_answer has something to do. */
int door_fd(const struct door *d);

/* Does one thing, without waiting. `fd` becomes a rank's socket, or -1 if that let nobody in. */
bool door_answer(struct door *d, int *fd, struct hello *hello, struct error *err);
