#include "net/tls.h"

#include <errno.h>
#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <string.h>
#include <unistd.h>

static bool is_readable(const char *path, struct error *err)
{
    return access(path, R_OK) == 0 || error_set(err, ERR_IO, "cannot read %s: %s", path, strerror(errno));
}

static const char *first_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_get_error());
    return reason ? reason : "unreadable";
}

static bool load(SSL_CTX *tls, const char *chain_path, const char *key_path, struct error *err)
{
    if (SSL_CTX_use_certificate_chain_file(tls, chain_path) != 1)
        return error_set(err, ERR_CORRUPT, "%s must hold a certificate in PEM form (%s)", chain_path,
                         first_reason());
    SSL_CTX_set_default_passwd_cb_userdata(tls, ""); /* or OpenSSL would ask at the terminal */
    if (SSL_CTX_use_PrivateKey_file(tls, key_path, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(tls) != 1)
        return error_set(err, ERR_CORRUPT,
                         "%s must hold the private key of %s, in PEM form and without a password (%s)",
                         key_path, chain_path, first_reason());
    return true;
}

SSL_CTX *tls_open(const char *chain_path, const char *key_path, struct error *err)
{
    if (!is_readable(chain_path, err) || !is_readable(key_path, err))
        return NULL;
    SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
    if (!tls) {
        error_set(err, ERR_IO, "cannot start OpenSSL (%s)", first_reason());
        return NULL;
    }
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
    if (load(tls, chain_path, key_path, err))
        return tls;
    SSL_CTX_free(tls);
    return NULL;
}

struct bufferevent *tls_accept(SSL_CTX *tls, struct event_base *base)
{
    SSL *session = SSL_new(tls);
    return session ? bufferevent_openssl_socket_new(base, -1, session, BUFFEREVENT_SSL_ACCEPTING,
                                                    BEV_OPT_CLOSE_ON_FREE)
                   : NULL;
}

void tls_say_goodbye(struct bufferevent *channel)
{
    SSL *session = bufferevent_openssl_get_ssl(channel);
    if (session && SSL_is_init_finished(session))
        SSL_shutdown(session);
    ERR_clear_error(); /* the queue is the thread's, so the next connection would be blamed */
}
