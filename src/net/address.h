/* An address to listen on. */
#pragma once

#include <sys/socket.h>

#include "base/error.h"

struct address {
    struct sockaddr_storage socket;
    socklen_t length;
};

struct address_text {
    char text[96];
};

/* `host` is a name, or an IPv4 or IPv6 address, with or without brackets. Of a name's addresses, IPv4 wins.
 */
bool address_resolve(struct address *a, const char *host, int port, struct error *err);

bool address_is_loopback(const struct address *a);
struct address_text address_format(const struct address *a); /* "127.0.0.1:8080", "[::1]:8080" */

/* Returns a listening socket that does not block, or -1. A port of 0 becomes the one that was chosen. */
int address_listen(struct address *a, struct error *err);
