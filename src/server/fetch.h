/* Fetching the pictures and files that a request names by URL.
 *
 * A fetch reaches whatever the server can reach, on behalf of any client. So only the hosts that the operator
 * lists are asked, at the first URL and after each redirect, and they are sent no credentials. */
#pragma once

#include "request/service.h"

struct fetch_rules {
    const char *hosts; /* with commas: NAME, NAME:PORT or *.NAME. NULL turns fetching off */
    /* For all of a request's URLs together. */
    uint64_t most_bytes;
    double timeout_s;
};

bool fetch_check_rules(const struct fetch_rules *rules, struct error *err);

/* Sets the service's `fetch`, if any hosts are listed. The rules must outlive the service. */
void fetch_offer(struct service *service, const struct fetch_rules *rules);
