/* A decode server's prefill servers: calling them, and knowing which are worth a call.
 *
 *     in use -> resting -> in use
 *
 * One that fails is rested, for longer each time until a handover succeeds. Then a thread of its own greets
 * it until it answers, so no request waits to find out.
 *
 * A gateway may vouch for a server that is not listed. Such a guest is used only when it is named. It has no
 * thread: the gateway does the watching, so its rest simply runs out.
 *
 * Any thread may use this, without the lock. */
#pragma once

#include "net/http_link.h"
#include "request/request.h"
#include "server/handover/handover.h"

enum { ANY_PEER = -1, NO_PEER = -2 };

struct setback {
    int status; /* that the peer gave; 0 if the connection failed, or what came over it was unsound */
    struct error err;
};

struct peers;

/* Each is presumed to be up, and is greeted at once so that the log tells of any that is not. */
struct peers *peers_open(struct handover *h, struct error *err);
void peers_close(struct peers *p); /* after every use; takes NULL */

/* Its number, or -1 if it is not listed. */
int peers_find(const struct handover_options *options, const char *url);

/* The peer for a request with these two headers, either of which may be NULL: a number, ANY_PEER or NO_PEER.
 * False if the request is to be refused. A guest keeps its number until each choice has been released. */
bool peers_choose(struct peers *p, const char *url, const char *voucher, int *peer);
void peers_release(struct peers *p, int peer); /* takes whatever was chosen */

/* One handover's use of one peer. */
struct peer_use {
    LIST_ENTRY(peer_use) link;
    int peer;
    struct http_link *http; /* the caller's, and set first */
    atomic_bool is_stopped; /* by peers_stop */
};

/* Begins a use of the wanted peer, or of the best. If it or all are resting, `why` says for what. */
bool peers_begin(struct peers *p, struct peer_use *use, int wanted, const struct request *r,
                 enum handover_outcome *why);

/* Ends it, after which its link may be freed. `setback` is NULL unless the outcome is a failure or a refusal.
 * If the peer has fallen silent altogether, this stops its other uses, lest each wait in turn. */
void peers_end(struct peers *p, struct peer_use *use, enum handover_outcome outcome,
               const struct setback *setback);

/* Interrupts its link, and any wait for room. The caller holds the lock. */
void peers_stop(struct peers *p, struct peer_use *use);

/* The two calls of wire.h. The first fills in the proof, and fails unless the peer has our identity. After
 * the second, the frames can be read. */
bool peers_greet(struct peers *p, struct peer_use *use, struct proof *proof, struct setback *setback);
bool peers_order(struct peers *p, struct peer_use *use, struct proof *proof, const struct iovec *parts,
                 size_t n_parts, struct setback *setback);
void peers_note_frame(struct peers *p, const struct peer_use *use);

void peers_write_metrics(struct buffer *out, struct peers *p);
