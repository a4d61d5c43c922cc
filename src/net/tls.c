#include "net/tls.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/file.h"

static const char *first_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_get_error());
    return reason ? reason : "unreadable";
}

/* OpenSSL's own readers of files take no UTF-16. The password is empty, or it would ask at the terminal. */
static bool use_chain(SSL_CTX *tls, const struct buffer *text)
{
    BIO *pem = BIO_new_mem_buf(buffer_text(text), (int)text->length);
    X509 *certificate = PEM_read_bio_X509_AUX(pem, NULL, NULL, "");
    bool ok = certificate && SSL_CTX_use_certificate(tls, certificate) == 1;
    X509_free(certificate);
    while (ok && (certificate = PEM_read_bio_X509(pem, NULL, NULL, ""))) {
        ok = SSL_CTX_add1_chain_cert(tls, certificate) == 1;
        X509_free(certificate);
    }
    BIO_free(pem);
    if (!ok || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) /* which is the text's end */
        return false;
    ERR_clear_error();
    return true;
}

static bool use_key(SSL_CTX *tls, const struct buffer *text)
{
    BIO *pem = BIO_new_mem_buf(buffer_text(text), (int)text->length);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, NULL, "");
    const bool ok = key && SSL_CTX_use_PrivateKey(tls, key) == 1 && SSL_CTX_check_private_key(tls) == 1;
    EVP_PKEY_free(key);
    BIO_free(pem);
    return ok;
}

static bool read_pem(const char *path, struct buffer *text, struct error *err)
{
    if (file_read_text(path, text, err))
        return true;
    if (err->code == ERR_INVALID)
        error_set(err, ERR_CORRUPT, "%s must be text in PEM form; convert DER or PKCS#12 with `openssl`",
                  path);
    return false;
}

static bool load(SSL_CTX *tls, const char *chain_path, const char *key_path, struct error *err)
{
    struct buffer chain = {0}, key = {0};
    bool ok = read_pem(chain_path, &chain, err) && read_pem(key_path, &key, err);
    if (ok && !use_chain(tls, &chain))
        ok = error_set(err, ERR_CORRUPT, "%s must hold a certificate in PEM form (%s)", chain_path,
                       first_reason());
    if (ok && !use_key(tls, &key))
        ok = error_set(err, ERR_CORRUPT,
                       "%s must hold the private key of %s, in PEM form and without a password (%s)",
                       key_path, chain_path, first_reason());
    buffer_free(&chain);
    buffer_free(&key);
    return ok;
}

SSL_CTX *tls_open(const char *chain_path, const char *key_path, struct error *err)
{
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
