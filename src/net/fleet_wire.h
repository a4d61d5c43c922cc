/* What a gateway and a cairn worker tell each other besides the API. docs/gateway.md has the formats. */
#pragma once

#include "base/buffer.h"

enum { FLEET_WIRE_FORMAT = 1, VERSION_BYTES = 64 /* with the NUL */ };

/* In a request it asks for figures, or on /ready for a report. In a whole reply it carries the figures, and
 * a stream has them as a comment: at the first token, and before the closing events. */
#define FIGURES_HEADER "X-Cairn-Figures"
#define FIGURES_COMMENT ": cairn-figures "

#define PREFILL_HEADER "X-Cairn-Prefill"
#define NO_PREFILL "none" /* in its place of a URL: the decode server prefills the prompt itself */
#define VOUCHER_HEADER "X-Cairn-Voucher"

/* A version's name has up to 63 letters, digits and "-_.:+/@" without "..", and begins with a letter or a
 * digit. So it is safe in a command, and in a path. */
bool version_check_name(const char *name, struct error *err);

struct figures {
    int status; /* that a whole reply would have had; 0 while it goes on */
    int64_t prompt_tokens, cached_tokens, generated_tokens;
    double first_token_s, generation_s; /* from the request's first byte to the first token; from then on */
};

struct figures_text {
    char text[192];
};

struct figures_text figures_format(const struct figures *f);
bool figures_parse(const char *text, size_t length, struct figures *f); /* on false, `f` is as it was */

/* Shows that a holder of the handover key named this prefill server. `url` is as url_base gives it. */
struct voucher {
    char text[65];
};

struct voucher voucher_sign(const char *secret, const char *url);
bool voucher_check(const char *secret, const char *url, const char *text);
