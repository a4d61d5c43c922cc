/* A decode server takes a prompt's cache from a prefill server that the input plays. This file stands in for
 * net/http_link.c, so there is no socket. The peer signs whatever it says:
 *
 *     "greeting"  bytes that are XORed over a sound greeting
 *     "refusal"   if there is one, the body of a 409 to the order
 *     "frames"    JSON: {"prompt": TOKENS, "frames": [[KIND, TOKENS, VALUE, LENGTH, DAMAGED]...]}
 *     "header"    read as a proof, as a prefill server would
 *
 * Parcels must arrive in order and at their size, none may follow damage, and all their room must come back.
 */
#include <sched.h>

#include "invariants.h"
#include "models.h"
#include "net/fleet_wire.h"
#include "server/handover/pickup.h"

enum { MAX_PROMPT_TOKENS = 300, MAX_FRAME_BYTES = 4096, ROW_BYTES = 2, SLOT_BYTES = 10 };

static const char SECRET[] = "secret", URL[] = "http://peer.invalid:80";
static const struct identity IDENTITY = {.page_bytes = (uint64_t)ROW_BYTES * PAGE_TOKENS,
                                         .slot_bytes = SLOT_BYTES};

static const struct input *script;
static int n_sound_parcels;

struct http_link {
    struct buffer reply;
    size_t at;
};

struct http_link *http_link_new(double timeout_s)
{
    (void)timeout_s;
    return xcalloc(1, sizeof(struct http_link));
}

void http_link_free(struct http_link *l)
{
    if (l)
        buffer_free(&l->reply);
    free(l);
}

void http_link_interrupt(struct http_link *l)
{
    (void)l;
}

bool http_link_is_stalled(const struct http_link *l)
{
    (void)l;
    return false;
}

bool http_link_read(struct http_link *l, void *bytes, size_t length, struct error *err)
{
    if (length > l->reply.length - l->at)
        return error_set(err, ERR_IO, "the reply has ended");
    memcpy(bytes, buffer_text(&l->reply) + l->at, length);
    l->at += length;
    return true;
}

void http_link_read_rest(struct http_link *l, struct buffer *out, double within_s)
{
    (void)within_s;
    buffer_add(out, buffer_text(&l->reply) + l->at, l->reply.length - l->at);
}

static void add_greeting(struct buffer *out, const struct proof *proof)
{
    const struct section *changes = input_find(script, "greeting");
    struct greeting g = {.identity = IDENTITY};
    for (size_t i = 0; i < MIN(changes->length, sizeof g); i++)
        ((char *)&g)[i] ^= changes->data[i];
    greeting_sign(&g, proof, SECRET);
    buffer_add(out, &g, sizeof g);
}

static uint64_t number_at(const json_t *list, size_t index)
{
    return (uint64_t)json_integer_value(json_array_get(list, index));
}

static void add_frames(struct buffer *out, const struct proof *proof)
{
    json_t *root = section_json(input_find(script, "frames"));
    const json_t *frames = json_member(root, "frames");
    struct tagger *tagger = tagger_new(proof, SECRET);
    bool is_sound = true;
    for (size_t i = 0; i < json_array_size(frames); i++) {
        const json_t *f = json_array_get(frames, i);
        const struct frame_head head = {number_at(f, 0), number_at(f, 1), number_at(f, 2), number_at(f, 3)};
        const size_t start = out->length;
        uint8_t tag[TAG_BYTES];
        buffer_add(out, &head, sizeof head);
        buffer_printf(out, "%*s", (int)MIN(head.length, MAX_FRAME_BYTES), "");
        tagger_add(tagger, out->data + start, out->length - start);
        tagger_end(tagger, tag);
        buffer_add(out, tag, sizeof tag);
        if (number_at(f, 4))
            out->data[start + number_at(f, 4) % (out->length - start)] ^= 1;
        is_sound &= !number_at(f, 4);
        n_sound_parcels += is_sound && head.kind == FRAME_PARCEL;
    }
    tagger_free(tagger);
    json_decref(root);
}

int http_link_send(struct http_link *l, const char *url, const char *header, const struct iovec *parts,
                   size_t n_parts, struct error *err)
{
    (void)url, (void)parts;
    const struct section *refusal = input_find(script, "refusal");
    struct proof proof;
    REQUIRE(proof_read(&proof, strchr(header, ' ') + 1, SECRET, n_parts ? "POST" : "GET", err));
    buffer_truncate(&l->reply, l->at = 0);
    if (!n_parts)
        add_greeting(&l->reply, &proof);
    else if (refusal->length)
        buffer_add(&l->reply, refusal->data, refusal->length);
    else
        add_frames(&l->reply, &proof);
    return n_parts && refusal->length ? STATUS_OTHER_MODEL : 200;
}

/* As the engine would. */
static void take_parcels(struct parcel_source *source, int end_position)
{
    int position = 0, n_parcels = 0;
    const struct parcel *p;
    for (enum parcel_news news;
         position < end_position && (news = source->poll(source, &p)) != PARCEL_FAILED;) {
        if (news == PARCEL_NONE_YET) {
            sched_yield();
            continue;
        }
        REQUIRE(++n_parcels <= n_sound_parcels);
        REQUIRE(p->position == position && p->n_tokens == MIN(PAGE_TOKENS, end_position - position));
        position += p->n_tokens;
        REQUIRE(p->has_state == (position == end_position));
        REQUIRE(p->size_bytes == (size_t)p->n_tokens * ROW_BYTES + (p->has_state ? SLOT_BYTES : 0));
        REQUIRE(source->n_cached >= 0 && source->n_cached <= end_position);
    }
    source->end(source, position == end_position);
    fuzz_got_through |= position == end_position;
}

static void ignore(void *context)
{
    (void)context;
}

static void hand_over(struct handover *h, int n_tokens)
{
    static struct io_loop *loop;
    struct error err;
    if (!loop)
        loop = io_loop_new(&err);
    struct alarm *alarm = alarm_new(loop, ignore, NULL);
    struct request r = {.n_choices = 1};
    for (int i = 0; i < n_tokens; i++)
        id_list_add(&r.prompt, i);
    struct peers *peers = peers_open(h, &err);
    int peer;
    REQUIRE(peers_choose(peers, URL, voucher_sign(SECRET, URL).text, &peer));
    struct pickups *all = pickups_attach(h, peers, peer, &r, 1, alarm);
    REQUIRE(r.sources[0]->ask(r.sources[0], NULL, 0));
    take_parcels(r.sources[0], n_tokens - 1);
    while (!pickups_settle(all))
        sched_yield();
    REQUIRE(h->room.used_bytes == 0);
    pickups_free(all);
    alarm_free(alarm);
    peers_release(peers, peer);
    peers_close(peers);
    request_free(&r);
}

static void check_stranger(const struct section *header)
{
    struct error err = {0};
    char *text = xstrndup(header->data, header->length);
    REQUIRE(!succeeded(proof_read(&(struct proof){0}, text, SECRET, "GET", &err), &err));
    free(text);
}

void fuzz(const struct input *in)
{
    static const struct handover_options options = {
        .role = HANDOVER_DECODE, .secret = SECRET, .timeout_s = 1, .takes_vouchers = true};
    struct service *s = fixture_service(FIXTURE_TAGGED); /* its engine is only woken */
    REQUIRE(s->engine || service_start(s, &(struct error){0}));
    struct handover *h = handover_new(&options, s);
    h->identity = IDENTITY;
    h->room = (struct room){.capacity_bytes = 2 * (IDENTITY.page_bytes + SLOT_BYTES),
                            .page_bytes = IDENTITY.page_bytes,
                            .slot_bytes = SLOT_BYTES};
    script = in;
    n_sound_parcels = 0;
    json_t *root = section_json(input_find(in, "frames"));
    hand_over(h, (int)MIN(MAX(json_integer_value(json_member(root, "prompt")), 2), MAX_PROMPT_TOKENS));
    json_decref(root);
    handover_free(h);
    check_stranger(input_find(in, "header"));
}
