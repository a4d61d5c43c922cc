/* The server's side of TLS, over OpenSSL. For net/ alone. */
#pragma once

#include <event2/bufferevent.h>
#include <openssl/ssl.h>

#include "base/error.h"

/* Both files are PEM, and may be the same. Release the result with SSL_CTX_free. */
SSL_CTX *tls_open(const char *chain_path, const char *key_path, struct error *err);

/* A channel that will shake hands once it has a socket. */
struct bufferevent *tls_accept(SSL_CTX *tls, struct event_base *base);

/* Tells the peer that no more will be sent, if that can be done without waiting. */
void tls_say_goodbye(struct bufferevent *channel);
