/* How a rank finds its driver, and is let in.
 *
 *     driver: the job's name    rank: a hello, with the secret    driver: one byte
 *
 * The name comes first so that the secret is not handed to whatever else answers at one of the addresses. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>
#include <sys/un.h>

#include "base/error.h"
#include "comm/mpi/line.h"

enum { TOKEN_LENGTH = 32, MAX_ADDRESSES = 32, HOST_BYTES = 64 };

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
};

struct invitation {
    char name[TOKEN_LENGTH], secret[TOKEN_LENGTH]; /* hexadecimal digits */
    int32_t n_addresses;                           /* for TCP */
    union address addresses[MAX_ADDRESSES];
};

/* Its layout never changes, so that a rank of another version can be named. */
struct hello {
    char secret[TOKEN_LENGTH], version[VERSION_BYTES], host[HOST_BYTES];
    int32_t rank, pid;
};

void host_name(char out[HOST_BYTES]);

socklen_t address_size(const union address *a);

/* The abstract socket: it has no file, and exists in the driver's network namespace alone. */
union address invitation_local_address(const struct invitation *v);
bool invitation_is_local(const struct invitation *v);

/* Returns a socket to the driver, or -1. If the driver lends its standard error, that becomes ours. */
int invitation_accept(const struct invitation *v, int rank, struct error *err);

/* Makes a connected socket quick for small messages and large. */
void tune_socket(int fd);
