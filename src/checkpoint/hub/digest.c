#include "checkpoint/hub/digest.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

struct digest {
    EVP_MD_CTX *state;
    const char *hash;
    bool ok; /* a failure in OpenSSL ends as a mismatch */
};

bool is_hash(const char *text, size_t n_digits)
{
    return text && strspn(text, "0123456789abcdef") == n_digits && text[n_digits] == '\0';
}

struct digest *digest_new(const char *hash, uint64_t size_bytes)
{
    const bool is_git = strlen(hash) == SHA1_DIGITS;
    struct digest *d = xcalloc(1, sizeof *d);
    d->hash = hash;
    d->state = EVP_MD_CTX_new();
    d->ok = d->state && EVP_DigestInit_ex(d->state, is_git ? EVP_sha1() : EVP_sha256(), NULL);
    if (is_git) {
        char header[32];
        snprintf(header, sizeof header, "blob %" PRIu64, size_bytes);
        digest_add(d, header, strlen(header) + 1); /* git hashes the NUL too */
    }
    return d;
}

void digest_free(struct digest *d)
{
    if (d)
        EVP_MD_CTX_free(d->state);
    free(d);
}

void digest_add(struct digest *d, const void *bytes, size_t length)
{
    d->ok = d->ok && EVP_DigestUpdate(d->state, bytes, length);
}

bool digest_matches(struct digest *d)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned length;
    if (!d->ok || !EVP_DigestFinal_ex(d->state, bytes, &length))
        return false;
    char text[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < length; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
    return strcmp(text, d->hash) == 0;
}
