#include "net/fleet_wire.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

static const double LARGEST_FIGURE = 1e12;

bool version_check_name(const char *name, struct error *err)
{
    bool ok = isalnum((unsigned char)*name) && strlen(name) < VERSION_BYTES && !strstr(name, "..");
    for (const unsigned char *c = (const unsigned char *)name; ok && *c; c++)
        ok = *c < 0x80 && (isalnum(*c) || strchr("-_.:+/@", *c));
    return ok ||
           error_set(err, ERR_INVALID,
                     "a version's name has up to %d letters, digits and -_.:+/@ without \"..\", and begins "
                     "with a letter or a digit",
                     VERSION_BYTES - 1);
}

struct figures_text figures_format(const struct figures *f)
{
    struct figures_text out;
    snprintf(out.text, sizeof out.text,
             "%d status=%d prompt=%" PRId64 " cached=%" PRId64 " generated=%" PRId64
             " first_token=%.6f generation=%.6f",
             FLEET_WIRE_FORMAT, f->status, f->prompt_tokens, f->cached_tokens, f->generated_tokens,
             f->first_token_s, f->generation_s);
    return out;
}

bool figures_parse(const char *text, size_t length, struct figures *f)
{
    static const char *const names[] = {
        " status=", " prompt=", " cached=", " generated=", " first_token=", " generation="};
    double values[COUNT_OF(names)] = {0};
    char *copy = xstrndup(text, length);
    bool ok = strtol(copy, NULL, 10) == FLEET_WIRE_FORMAT;
    for (size_t i = 0; ok && i < COUNT_OF(names); i++) {
        const char *at = strstr(copy, names[i]);
        values[i] = at ? strtod(at + strlen(names[i]), NULL) : -1;
        ok = values[i] >= 0 && values[i] < (i ? LARGEST_FIGURE : 600);
    }
    free(copy);
    if (ok)
        *f = (struct figures){(int)values[0],     (int64_t)values[1], (int64_t)values[2],
                              (int64_t)values[3], values[4],          values[5]};
    return ok;
}

struct voucher voucher_sign(const char *secret, const char *url)
{
    char *text = xasprintf("cairn voucher v%d\n%s", FLEET_WIRE_FORMAT, url);
    uint8_t mac[SHA256_DIGEST_LENGTH];
    struct voucher out;
    if (!HMAC(EVP_sha256(), secret, (int)strlen(secret), (const uint8_t *)text, strlen(text), mac, NULL) ||
        !OPENSSL_buf2hexstr_ex(out.text, sizeof out.text, NULL, mac, sizeof mac, 0))
        abort(); /* out of memory, as in xmalloc */
    free(text);
    return out;
}

bool voucher_check(const char *secret, const char *url, const char *text)
{
    const struct voucher right = voucher_sign(secret, url);
    return strlen(text) == strlen(right.text) && CRYPTO_memcmp(text, right.text, strlen(text)) == 0;
}
