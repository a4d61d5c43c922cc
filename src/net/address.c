#include "net/address.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"

bool address_resolve(struct address *a, const char *host, int port, struct error *err)
{
    const size_t length = strlen(host);
    const bool in_brackets = length > 2 && host[0] == '[' && host[length - 1] == ']';
    char *name = in_brackets ? xstrndup(host + 1, length - 2) : xstrdup(host);
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found;
    const int failure = getaddrinfo(name, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    free(name);
    if (failure)
        return error_set(err, ERR_USAGE, "cannot find the host \"%s\": %s", host, gai_strerror(failure));
    const struct addrinfo *best = found;
    for (const struct addrinfo *other = found->ai_next; other; other = other->ai_next)
        if (other->ai_family == AF_INET && best->ai_family != AF_INET)
            best = other;
    *a = (struct address){.length = best->ai_addrlen};
    memcpy(&a->socket, best->ai_addr, best->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

bool address_is_loopback(const struct address *a)
{
    if (a->socket.ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)&a->socket)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)&a->socket)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(v6) || (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

static int port_of(const struct address *a)
{
    return ntohs(a->socket.ss_family == AF_INET ? ((const struct sockaddr_in *)&a->socket)->sin_port
                                                : ((const struct sockaddr_in6 *)&a->socket)->sin6_port);
}

struct address_text address_format(const struct address *a)
{
    char host[64] = "";
    getnameinfo((const struct sockaddr *)&a->socket, a->length, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    struct address_text out;
    snprintf(out.text, sizeof out.text, a->socket.ss_family == AF_INET ? "%s:%d" : "[%s]:%d", host,
             port_of(a));
    return out;
}

int address_listen(struct address *a, struct error *err)
{
    struct sockaddr *name = (struct sockaddr *)&a->socket;
    const int fd = socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        if (name->sa_family == AF_INET6) /* "::" takes IPv4 too */
            setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
        if (bind(fd, name, a->length) == 0 && listen(fd, SOMAXCONN) == 0 &&
            getsockname(fd, name, &a->length) == 0)
            return fd;
    }
    const int cause = errno;
    error_set(err, ERR_IO, "cannot listen on %s: %s; choose another %s", address_format(a).text,
              strerror(cause), cause == EADDRINUSE || cause == EACCES ? "--port" : "--host");
    if (fd >= 0)
        close(fd);
    return -1;
}
