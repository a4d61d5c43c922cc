#include "net/curl_handle.h"

#include <pthread.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"

static bool lacks_own_bundle;
static const char *host_bundle; /* in its place; NULL if there is none */

/* libcurl knows one path, that of the system it was built for. The archive carries it to others. */
static void find_host_bundle(void)
{
#if CURL_AT_LEAST_VERSION(7, 84, 0)
    static const char *const usual[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* openEuler, Red Hat */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
        "/etc/ssl/cert.pem",
    };
    CURL *curl = curl_easy_init();
    char *own = NULL;
    curl_easy_getinfo(curl, CURLINFO_CAINFO, &own);
    lacks_own_bundle = own && access(own, R_OK) != 0;
    curl_easy_cleanup(curl);
    for (size_t i = 0; lacks_own_bundle && !host_bundle && i < COUNT_OF(usual); i++)
        if (access(usual[i], R_OK) == 0)
            host_bundle = usual[i];
#endif
}

/* The library leaves these variables to its callers. */
static void set_authorities(CURL *curl)
{
    const char *bundle = environment_or(
        "SSL_CERT_FILE", environment_or("REQUESTS_CA_BUNDLE", environment_or("CURL_CA_BUNDLE", host_bundle)));
    const char *folder = environment_or("SSL_CERT_DIR", NULL);
    if (bundle || lacks_own_bundle) {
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
    find_host_bundle();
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

CURL *curl_handle_new_direct(char detail[CURL_ERROR_SIZE])
{
    CURL *curl = curl_handle_new(detail);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
    return curl;
}
