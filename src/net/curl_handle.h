/* What the HTTP clients share of libcurl. For net/ alone. */
#pragma once

#include <curl/curl.h>

void curl_start_library(void); /* any number of times */

/* One that may run on any thread, and trusts the environment's certificate authorities. If this fails, so
 * does each request. `detail` gets libcurl's messages. */
CURL *curl_handle_new(char detail[CURL_ERROR_SIZE]);
