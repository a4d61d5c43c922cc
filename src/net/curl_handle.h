/* What the three HTTP clients share of libcurl. For net/ alone.
 *
 *     http_client.h   blocks, and pushes the body to a callback; for any server, with redirects and proxies
 *     http_link.h     blocks, and lets its reader pull the body; for handovers
 *     upstream.h      runs thousands of calls on the event loop; for the gateway */
#pragma once

#include <curl/curl.h>

void curl_start_library(void); /* any number of times */

/* One that may run on any thread, and trusts the environment's certificate authorities. If this fails, so
 * does each request. `detail` gets libcurl's messages. */
CURL *curl_handle_new(char detail[CURL_ERROR_SIZE]);
/* The same for a server of our own: HTTP/1.1, no proxy, and no wait for a name server when a call is given
 * up. */
CURL *curl_handle_new_direct(char detail[CURL_ERROR_SIZE]);
