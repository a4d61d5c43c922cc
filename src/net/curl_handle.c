#include "net/curl_handle.h"

#include <pthread.h>

#include "base/environment.h"

/* The library leaves these variables to its callers. */
static void set_authorities(CURL *curl)
{
    const char *bundle = environment_or(
        "SSL_CERT_FILE", environment_or("REQUESTS_CA_BUNDLE", environment_or("CURL_CA_BUNDLE", NULL)));
    const char *folder = environment_or("SSL_CERT_DIR", NULL);
    if (bundle) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, bundle);
    }
    if (folder) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, folder);
    }
}

static void start_library(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

void curl_start_library(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
}

CURL *curl_handle_new(char detail[CURL_ERROR_SIZE])
{
    curl_start_library();
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cairn/" CAIRN_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    set_authorities(curl);
    return curl;
}
