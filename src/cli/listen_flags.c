#include "cli/listen_flags.h"

#include "base/environment.h"

enum { DEFAULT_PORT = 8080 };

const struct flag listen_flags[] = {
    {"host", "ADDRESS", "where to listen (default: 127.0.0.1)"},
    {"port", "N", "default: 8080; 0 takes any free one"},
    {"api-key", "KEY", "the key that clients must send (default: CAIRN_API_KEY)"},
    {"allow-no-key", NULL, "listen, or hand over, beyond loopback although there is no key"},
    {"allow-origin", "LIST", "origins whose web pages may call the server, or *"},
    {"allow-host", "LIST", "other names by which a keyless server on loopback is reached"},
    {"tls-cert", "FILE", "serve HTTPS with this PEM certificate chain"},
    {"tls-key", "FILE", "its private key (default: in the same file)"},
    {"max-body", "SIZE", "the largest request body (default: 128M)"},
    {"idle-timeout", "X", "seconds that a client may neither send nor read (default: 75)"},
    {"drain-timeout", "X", "seconds for replies to finish after SIGTERM (default: 25)"},
    {0},
};

static const char *text_of(const struct flag_fields *f, const char *key)
{
    return json_string_value(json_member(f->object, key));
}

static bool read_access(const struct flag_fields *f, int port, struct http_server_options *http,
                        struct access *access, struct error *err)
{
    const char *host = text_of(f, "host"), *key = text_of(f, "api_key"), *tls_key = text_of(f, "tls_key");
    http->tls_chain = text_of(f, "tls_cert");
    http->tls_key = tls_key ? tls_key : http->tls_chain;
    if (tls_key && !http->tls_chain)
        return error_set(err, ERR_USAGE, "--tls-key needs --tls-cert");
    *access = (struct access){.key = key ? key : environment_or("CAIRN_API_KEY", NULL),
                              .origins = text_of(f, "allow_origin"),
                              .hosts = text_of(f, "allow_host"),
                              .own_host = host};
    if (!access_check_settings(access, err) ||
        !address_resolve(&http->address, host ? host : "127.0.0.1", port, err))
        return false;

    const bool is_loopback = address_is_loopback(&http->address);
    if (!is_loopback && !access->key && !json_member(f->object, "allow_no_key"))
        return error_set(
            err, ERR_USAGE,
            "with --host %s anyone who can reach this machine could use the model; set --api-key "
            "or CAIRN_API_KEY, or pass --allow-no-key",
            host);
    /* A page that has rebound its name still lacks the key; and a public server has names unknown to it. */
    if (!access->hosts && (access->key || !is_loopback))
        access->hosts = "*";
    return true;
}

bool listen_flags_read(struct flag_fields *f, struct http_server_options *http, struct access *access,
                       double *drain_s)
{
    http->max_body_bytes = json_field_size(&f->fields, "max_body", DEFAULT_BODY_BYTES);
    http->idle_s = json_field_number(&f->fields, "idle_timeout", 75, 0.1, DAY_S);
    *drain_s = json_field_number(&f->fields, "drain_timeout", 25, 0, DAY_S);
    const int port = (int)json_field_int(&f->fields, "port", DEFAULT_PORT, 0, UINT16_MAX);
    return flag_fields_check(f) && read_access(f, port, http, access, f->fields.err);
}
