#include <string.h>

#include "base/alloc.h"
#include "server/handover/wire.h"
#include "support/check.h"

static const char SECRET[] = "sesame";

static void names_what_differs(void **state)
{
    (void)state;
    struct error err;
    const struct identity ours = {.config = 1, .weights = 2, .page_bytes = 3, .precision = 1};
    struct identity theirs = ours;
    assert_ok(identity_check(&ours, &theirs, &err), &err);
    theirs.slot_bytes = 4;
    assert_fails(identity_check(&ours, &theirs, &err), &err, "--cache-type");
    theirs.precision = 0;
    theirs.quantization = 2;
    assert_fails(identity_check(&ours, &theirs, &err), &err,
                 "in --precision (fast there, exact here), --quantize (q4 there, none here)");
    theirs.quantization = 77;
    assert_fails(identity_check(&ours, &theirs, &err), &err, "(unknown there");
    theirs.weights = 9;
    assert_fails(identity_check(&ours, &theirs, &err), &err, "in the weights");
    theirs.config = 9;
    assert_fails(identity_check(&ours, &theirs, &err), &err, "in config.json");
}

static void a_proof_holds_only_as_it_was_signed(void **state)
{
    (void)state;
    struct error err;
    struct proof sent = {.receiver = 7, .timeout_ms = 1000}, got;
    struct proof_text header = proof_sign(&sent, SECRET, "GET");
    assert_ok(proof_read(&got, header.text, SECRET, "GET", &err), &err);
    assert_memory_equal(&got, &sent, sizeof got);
    assert_fails(proof_read(&got, header.text, "", "GET", &err), &err, "key is wrong");
    assert_fails(proof_read(&got, header.text, SECRET, "POST", &err), &err, "key is wrong");
    assert_fails(proof_read(&got, NULL, SECRET, "GET", &err), &err, "only a decode server");
    for (size_t i = 0; header.text[i]; i++) {
        const char changes[] = {header.text[i] == '0' ? '1' : '0', 'g', 0};
        for (size_t j = 0; j < COUNT_OF(changes); j++) {
            struct proof_text changed = header;
            changed.text[i] = changes[j];
            assert_false(proof_read(&got, changed.text, SECRET, "GET", &err));
        }
    }
    assert_string_not_equal(header.text, proof_sign(&sent, SECRET, "GET").text);
}

static void a_greeting_answers_one_proof(void **state)
{
    (void)state;
    struct error err;
    struct proof proof = {0};
    proof_sign(&proof, SECRET, "GET");
    struct greeting g = {.challenge.n_orders = 5};
    greeting_sign(&g, &proof, SECRET);
    assert_ok(greeting_check(&g, &proof, SECRET, &err), &err);
    assert_false(greeting_check(&g, &proof, "other", &err));
    for (size_t i = 0; i < sizeof g; i++) {
        struct greeting changed = g;
        ((uint8_t *)&changed)[i] ^= 1;
        assert_false(greeting_check(&changed, &proof, SECRET, &err));
    }
    proof_sign(&proof, SECRET, "GET");
    assert_false(greeting_check(&g, &proof, SECRET, &err));
}

static struct proof order_for(const struct ledger *l)
{
    struct proof p = {.challenge = l->challenge};
    draw_random(p.nonce, sizeof p.nonce);
    return p;
}

static void an_order_passes_once_however_many_follow(void **state)
{
    (void)state;
    struct error err;
    static struct ledger l = {.challenge.run = {1}};
    const struct proof first = order_for(&l), slow = order_for(&l);
    assert_ok(ledger_check(&l, &first, &err), &err);
    ledger_add(&l, &first);
    for (int i = 1; i < N_REMEMBERED_ORDERS + 10; i++) {
        assert_fails(ledger_check(&l, &first, &err), &err, "sent before");
        assert_int_equal(ledger_check(&l, &slow, &err), i <= N_REMEMBERED_ORDERS);
        const struct proof next = order_for(&l);
        assert_ok(ledger_check(&l, &next, &err), &err);
        ledger_add(&l, &next);
    }
    struct proof other_run = order_for(&l), early = order_for(&l);
    other_run.challenge.run[0]++;
    early.challenge.n_orders++;
    assert_false(ledger_check(&l, &other_run, &err));
    assert_false(ledger_check(&l, &early, &err));
}

/* Whether the frame holds after so many others. */
static bool holds(const struct proof *p, const char *secret, int n_before, const char *frame,
                  const uint8_t tag[TAG_BYTES])
{
    struct tagger *t = tagger_new(p, secret);
    for (int i = 0; i < n_before; i++)
        tagger_end(t, (uint8_t[TAG_BYTES]){0});
    for (; *frame; frame++)
        tagger_add(t, frame, 1);
    const bool ok = tagger_check(t, tag, &(struct error){0});
    tagger_free(t);
    return ok;
}

static void a_frame_holds_only_in_its_place(void **state)
{
    (void)state;
    static const char frame[] = "a frame that is longer than one block";
    struct proof ours = {0}, other = {0};
    proof_sign(&ours, SECRET, "POST");
    proof_sign(&other, SECRET, "POST");
    struct tagger *t = tagger_new(&ours, SECRET);
    uint8_t tag[TAG_BYTES];
    for (int i = 0; i < 2; i++) {
        tagger_add(t, frame, strlen(frame));
        tagger_end(t, tag);
    }
    tagger_free(t);
    assert_true(holds(&ours, SECRET, 1, frame, tag));
    assert_false(holds(&ours, SECRET, 0, frame, tag));
    assert_false(holds(&ours, SECRET, 2, frame, tag));
    assert_false(holds(&other, SECRET, 1, frame, tag));
    assert_false(holds(&ours, "other", 1, frame, tag));
    assert_false(holds(&ours, SECRET, 1, "a frame that is longer than one clock", tag));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_what_differs),
        cmocka_unit_test(a_proof_holds_only_as_it_was_signed),
        cmocka_unit_test(a_greeting_answers_one_proof),
        cmocka_unit_test(an_order_passes_once_however_many_follow),
        cmocka_unit_test(a_frame_holds_only_in_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
