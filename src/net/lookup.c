#include "net/lookup.h"

#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/alloc.h"

struct lookup {
    atomic_int n_holders; /* the caller and the thread */
    char *host;
    json_t *addresses;
    int failure;
};

static void add_family(json_t *addresses, const struct addrinfo *found, int family)
{
    for (char host[NI_MAXHOST]; found; found = found->ai_next)
        if (found->ai_family == family &&
            getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST) == 0)
            json_array_append_new(addresses, json_sprintf(family == AF_INET ? "%s" : "[%s]", host));
}

static void *look_up(void *context)
{
    struct lookup *l = context;
    struct addrinfo *found;
    l->failure = getaddrinfo(l->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (!l->failure) {
        add_family(l->addresses, found, AF_INET);
        if (!json_array_size(l->addresses))
            add_family(l->addresses, found, AF_INET6);
        freeaddrinfo(found);
    }
    lookup_free(l);
    return NULL;
}

struct lookup *lookup_start(const char *host)
{
    struct lookup *l = xmalloc(sizeof *l);
    *l = (struct lookup){.n_holders = 2, .host = xstrdup(host), .addresses = json_array()};
    pthread_t thread;
    if (pthread_create(&thread, NULL, look_up, l) == 0) {
        pthread_detach(thread);
    } else {
        l->failure = EAI_AGAIN;
        l->n_holders = 1;
    }
    return l;
}

void lookup_free(struct lookup *l)
{
    if (!l || --l->n_holders > 0)
        return;
    json_decref(l->addresses);
    free(l->host);
    free(l);
}

bool lookup_is_over(const struct lookup *l)
{
    return l->n_holders == 1;
}

const json_t *lookup_result(const struct lookup *l, struct error *err)
{
    if (!l->failure)
        return l->addresses;
    error_set(err, ERR_IO, "cannot find the host \"%s\": %s", l->host, gai_strerror(l->failure));
    return NULL;
}
