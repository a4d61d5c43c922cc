/* What a decode server and a prefill server say to each other. docs/handover.md gives the format.
 *
 *     decode                          prefill
 *     GET,  proof          ->
 *                          <-         greeting: its identity, and a challenge
 *     POST, proof, order   ->
 *                          <-         frames
 *
 * Each message is signed with the secret, and covers a value that its reader has chosen, so none can be used
 * twice. These structs are the bytes on the wire; every machine that cairn runs on is little-endian. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include "base/error.h"

#define HANDOVER_VERSION "v1"
#define HANDOVER_PREFIX "/handover/"
#define HANDOVER_PATH HANDOVER_PREFIX HANDOVER_VERSION

enum { NONCE_BYTES = 16, MAC_BYTES = 32, TAG_BYTES = 16, N_REMEMBERED_ORDERS = 4096 };

/* All that two servers must agree on. */
struct identity {
    uint64_t config, weights, page_bytes, slot_bytes;
    uint32_t precision, quantization, cache_type, int4_experts;
};

/* The message names each part that differs. */
bool identity_check(const struct identity *ours, const struct identity *theirs, struct error *err);

struct challenge {
    uint8_t run[NONCE_BYTES]; /* drawn when the prefill server starts */
    uint64_t n_orders;        /* that it has taken so far */
};

/* It goes in a request's header, so a stranger is refused before any body is read. */
struct proof {
    uint8_t nonce[NONCE_BYTES];
    uint64_t receiver;   /* drawn when the decode server starts */
    uint64_t timeout_ms; /* the silence after which that gives up */
    struct identity identity;
    struct challenge challenge; /* zeros in a GET; */
    uint8_t digest[MAC_BYTES];  /* and so is this, the body's SHA-256 */
    uint8_t mac[MAC_BYTES];
};

struct proof_text {
    char text[2 * sizeof(struct proof) + 64];
};

void draw_random(void *bytes, size_t length);
void digest_parts(uint8_t digest[MAC_BYTES], const struct iovec *parts, size_t n_parts);

/* Draws its nonce, signs it, and returns the value of the Authorization header. */
struct proof_text proof_sign(struct proof *p, const char *secret, const char *method);

/* `header` may be NULL. */
bool proof_read(struct proof *out, const char *header, const char *secret, const char *method,
                struct error *err);

struct greeting {
    struct identity identity;
    struct challenge challenge;
    uint8_t mac[MAC_BYTES];
};

void greeting_sign(struct greeting *g, const struct proof *p, const char *secret);
bool greeting_check(const struct greeting *g, const struct proof *p, const char *secret, struct error *err);

/* Lets each order pass once, without a clock: its challenge must be so recent that its nonce would still be
 * remembered. It starts as `{0}`, with the challenge's `run` drawn. */
struct ledger {
    struct challenge challenge;
    uint8_t nonces[N_REMEMBERED_ORDERS][NONCE_BYTES]; /* a ring */
};

bool ledger_check(const struct ledger *l, const struct proof *p, struct error *err);
void ledger_add(struct ledger *l, const struct proof *p);

/* A frame is its head, `length` bytes, and a tag. */
struct frame_head {
    uint16_t kind;
    uint16_t n_tokens; /* of a parcel */
    uint32_t value;
    uint64_t length;
};

enum frame_kind {
    FRAME_ALIVE = 1,
    FRAME_START,   /* the value is the number of tokens that were cached */
    FRAME_PARCEL,  /* its position */
    FRAME_FAILURE, /* an HTTP status, and the bytes are a message */
};

/* Makes the tags of one order's frames, in turn: GMAC, under a key of that order's own, with the frame's
 * number as the IV. So a frame holds only in its own place. */
struct tagger;

struct tagger *tagger_new(const struct proof *p, const char *secret);
void tagger_free(struct tagger *t); /* takes NULL */

/* A frame's head and then its bytes, in pieces of any size. Either of the last two ends the frame. */
void tagger_add(struct tagger *t, const void *bytes, size_t length);
void tagger_end(struct tagger *t, uint8_t tag[TAG_BYTES]);
bool tagger_check(struct tagger *t, const uint8_t tag[TAG_BYTES], struct error *err);
