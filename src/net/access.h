/* Who may use a server: its key, and which web pages may call it.
 *
 * A browser lets any page send a POST to any server, so a foreign Origin is refused outright. A page can also
 * point its own name at 127.0.0.1 and so cease to be foreign; only the Host header gives that away. */
#pragma once

#include "net/http_server.h"

/* Lists are separated by commas, and "*" stands for anything. */
struct access {
    const char *key;      /* NULL if none is needed */
    const char *origins;  /* besides the server's own; may be NULL */
    const char *own_host; /* as the user named it, or NULL */
    const char *hosts;    /* names, besides localhost and numeric addresses; may be NULL */
};

/* Checks what the user typed. `what` names a key in messages, and the key may be NULL. */
bool access_check_key_form(const char *key, const char *what, struct error *err);
bool access_check_settings(const struct access *a, struct error *err);

/* Checks Host and Origin. A failure is a 403. */
bool access_check_site(const struct access *a, const struct http_call *call, struct error *err);

/* Takes "Authorization: Bearer KEY" or "X-Api-Key: KEY". A failure is a 401. */
bool access_check_key(const struct access *a, const struct http_call *call, struct error *err);

/* Says that there is nothing at the path, and what the usual mistake is. It is a 404. */
void access_refuse_path(const struct http_call *call, struct error *err);

/* Whether a browser is asking for leave to send the real request. It brings no key. */
bool access_is_preflight(const struct http_call *call);

/* Lets a page of a listed origin read the reply, or go on after its preflight. */
void access_add_headers(const struct access *a, struct http_call *call);
