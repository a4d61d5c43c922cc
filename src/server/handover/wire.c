#include "server/handover/wire.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"

_Static_assert(sizeof(struct proof) == 168 && sizeof(struct greeting) == 104 &&
                   sizeof(struct frame_head) == 16 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "as documented");

enum { IV_BYTES = 12, LONGEST_UPDATE_BYTES = 1 << 30 /* OpenSSL counts in an int */ };

static const char SCHEME[] = "Cairn-Handover ";

/* OpenSSL fails here only for want of memory, as xmalloc does, or of randomness. */
static void must(bool succeeded)
{
    if (!succeeded)
        abort();
}

static void compare_checksums(struct buffer *out, const char *what, uint64_t ours, uint64_t theirs)
{
    if (ours != theirs)
        buffer_printf(out, ", %s (checksum %016" PRIx64 " there, %016" PRIx64 " here)", what, theirs, ours);
}

static const char *choice_name(const char *const *names, uint32_t choice)
{
    for (; *names && choice > 0; choice--)
        names++;
    return *names ? *names : "unknown";
}

static void compare_choices(struct buffer *out, const char *flag, const char *const *names, uint32_t ours,
                            uint32_t theirs)
{
    if (ours != theirs)
        buffer_printf(out, ", %s (%s there, %s here)", flag, choice_name(names, theirs),
                      choice_name(names, ours));
}

bool identity_check(const struct identity *ours, const struct identity *theirs, struct error *err)
{
    if (memcmp(ours, theirs, sizeof *ours) == 0)
        return true;
    struct buffer parts = {0};
    compare_checksums(&parts, "config.json", ours->config, theirs->config);
    compare_checksums(&parts, "the weights or --text-only", ours->weights, theirs->weights);
    compare_choices(&parts, "--precision", (const char *const[]){"fast", "exact", NULL}, ours->precision,
                    theirs->precision);
    compare_choices(&parts, "--quantize", (const char *const[]){"none", "q8", "q4", NULL}, ours->quantization,
                    theirs->quantization);
    compare_choices(&parts, "--experts", (const char *const[]){"lossless", "int4", NULL}, ours->int4_experts,
                    theirs->int4_experts);
    error_set(err, ERR_UNSUPPORTED, "the servers differ in %s",
              parts.length ? parts.data + strlen(", ") : "--cache-type, or the kind of their devices");
    buffer_free(&parts);
    return false;
}

void draw_random(void *bytes, size_t length)
{
    must(RAND_bytes(bytes, (int)length) == 1);
}

void digest_parts(uint8_t digest[MAC_BYTES], const struct iovec *parts, size_t n_parts)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    must(hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL));
    for (size_t i = 0; i < n_parts; i++)
        must(EVP_DigestUpdate(hash, parts[i].iov_base, parts[i].iov_len));
    must(EVP_DigestFinal_ex(hash, digest, NULL));
    EVP_MD_CTX_free(hash);
}

/* The purpose keeps one kind of message from passing for another. `g` may be NULL. */
static void sign(uint8_t mac[MAC_BYTES], const char *secret, const char *purpose, const struct proof *p,
                 const struct greeting *g)
{
    struct buffer text = {0};
    buffer_printf(&text, "cairn handover " HANDOVER_VERSION " %s\n", purpose);
    buffer_add(&text, p, offsetof(struct proof, mac));
    if (g)
        buffer_add(&text, g, offsetof(struct greeting, mac));
    must(HMAC(EVP_sha256(), secret, (int)strlen(secret), (const uint8_t *)text.data, text.length, mac, NULL));
    buffer_free(&text);
}

struct proof_text proof_sign(struct proof *p, const char *secret, const char *method)
{
    draw_random(p->nonce, sizeof p->nonce);
    sign(p->mac, secret, method, p, NULL);
    struct proof_text out;
    char *at = stpcpy(out.text, SCHEME);
    must(OPENSSL_buf2hexstr_ex(at, 2 * sizeof *p + 1, NULL, (const uint8_t *)p, sizeof *p, 0));
    return out;
}

bool proof_read(struct proof *out, const char *header, const char *secret, const char *method,
                struct error *err)
{
    const char *digits = header && !strncmp(header, SCHEME, strlen(SCHEME)) ? header + strlen(SCHEME) : "";
    if (strlen(digits) != 2 * sizeof *out || digits[strspn(digits, "0123456789ABCDEFabcdef")])
        return error_set(err, ERR_INVALID, "only a decode server may call this, with its proof of the key");
    must(OPENSSL_hexstr2buf_ex((uint8_t *)out, sizeof *out, NULL, digits, 0));
    uint8_t mac[MAC_BYTES];
    sign(mac, secret, method, out, NULL);
    return CRYPTO_memcmp(mac, out->mac, sizeof mac) == 0 ||
           error_set(err, ERR_INVALID,
                     "the handover key is wrong; give both servers the same --handover-key");
}

void greeting_sign(struct greeting *g, const struct proof *p, const char *secret)
{
    sign(g->mac, secret, "greeting", p, g);
}

bool greeting_check(const struct greeting *g, const struct proof *p, const char *secret, struct error *err)
{
    uint8_t mac[MAC_BYTES];
    sign(mac, secret, "greeting", p, g);
    return CRYPTO_memcmp(mac, g->mac, sizeof mac) == 0 ||
           error_set(err, ERR_CORRUPT, "its greeting is damaged, or was not made with the handover key");
}

bool ledger_check(const struct ledger *l, const struct proof *p, struct error *err)
{
    const uint64_t now = l->challenge.n_orders, then = p->challenge.n_orders;
    bool is_fresh = memcmp(p->challenge.run, l->challenge.run, NONCE_BYTES) == 0 && then <= now &&
                    now - then <= N_REMEMBERED_ORDERS;
    for (uint64_t i = then; is_fresh && i < now; i++)
        is_fresh = memcmp(l->nonces[i % N_REMEMBERED_ORDERS], p->nonce, NONCE_BYTES) != 0;
    return is_fresh ||
           error_set(err, ERR_INVALID, "the order has been sent before, or its challenge is stale");
}

void ledger_add(struct ledger *l, const struct proof *p)
{
    memcpy(l->nonces[l->challenge.n_orders++ % N_REMEMBERED_ORDERS], p->nonce, NONCE_BYTES);
}

struct tagger {
    EVP_CIPHER_CTX *cipher;
    uint64_t n_frames; /* that have begun */
};

static void begin_frame(struct tagger *t)
{
    uint8_t iv[IV_BYTES] = {0};
    memcpy(iv, &t->n_frames, sizeof t->n_frames);
    t->n_frames++;
    must(EVP_EncryptInit_ex(t->cipher, NULL, NULL, NULL, iv));
}

struct tagger *tagger_new(const struct proof *p, const char *secret)
{
    uint8_t key[MAC_BYTES];
    sign(key, secret, "frames", p, NULL);
    struct tagger *t = xcalloc(1, sizeof *t);
    t->cipher = EVP_CIPHER_CTX_new();
    must(t->cipher && EVP_EncryptInit_ex(t->cipher, EVP_aes_256_gcm(), NULL, key, NULL));
    begin_frame(t);
    return t;
}

void tagger_free(struct tagger *t)
{
    if (t)
        EVP_CIPHER_CTX_free(t->cipher);
    free(t);
}

void tagger_add(struct tagger *t, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += LONGEST_UPDATE_BYTES)
        must(EVP_EncryptUpdate(t->cipher, NULL, &(int){0}, (const uint8_t *)bytes + at,
                               (int)MIN(length - at, LONGEST_UPDATE_BYTES)));
}

void tagger_end(struct tagger *t, uint8_t tag[TAG_BYTES])
{
    must(EVP_EncryptFinal_ex(t->cipher, tag, &(int){0}) &&
         EVP_CIPHER_CTX_ctrl(t->cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag));
    begin_frame(t);
}

bool tagger_check(struct tagger *t, const uint8_t tag[TAG_BYTES], struct error *err)
{
    uint8_t ours[TAG_BYTES];
    tagger_end(t, ours);
    return CRYPTO_memcmp(ours, tag, sizeof ours) == 0 ||
           error_set(err, ERR_CORRUPT, "frame %" PRIu64 " is damaged, or belongs elsewhere", t->n_frames - 2);
}
