#include "engine/cache/key.h"

#include <openssl/evp.h>
#include <stdlib.h>

struct cache_key key_extend(const struct cache_key *before, const void *bytes, size_t length)
{
    struct cache_key key;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (!hash || !EVP_DigestInit_ex(hash, EVP_sha256(), NULL) ||
        !EVP_DigestUpdate(hash, before->bytes, sizeof before->bytes) ||
        !EVP_DigestUpdate(hash, bytes, length) || !EVP_DigestFinal_ex(hash, key.bytes, NULL))
        abort(); /* out of memory, as in xmalloc */
    EVP_MD_CTX_free(hash);
    return key;
}
