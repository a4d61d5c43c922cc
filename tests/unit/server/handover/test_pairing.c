#include "server/handover/pairing.h"
#include "support/check.h"

enum { SYSTEM_TOKENS = 500, TURN_TOKENS = 100 };

static struct pairing pairing;

static int with_three_peers(void **state)
{
    (void)state;
    pairing = (struct pairing){.n_peers = 3};
    return 0;
}

/* All conversations have one system message. */
static int choose(int conversation, int n_turns, bool has_messages)
{
    struct id_list ids = {0}, ends = {0};
    for (int i = 0; i < SYSTEM_TOKENS + n_turns * TURN_TOKENS; i++) {
        id_list_add(&ids, i < SYSTEM_TOKENS ? 0 : conversation + 1);
        if (has_messages && i + 1 >= SYSTEM_TOKENS && (i + 1) % TURN_TOKENS == 0)
            id_list_add(&ends, i + 1);
    }
    const int peer = pairing_choose(&pairing, (struct prompt_key){&ids, &ends, &(struct buffer){0}});
    id_list_free(&ids);
    id_list_free(&ends);
    return peer;
}

static void conversations_spread_and_then_stay(void **state)
{
    (void)state;
    for (int i = 0; i < 12; i++)
        assert_int_equal(choose(i, 1, i < 6), i % 3);
    for (int turn = 2; turn < 5; turn++)
        for (int i = 12; i-- > 0;)
            assert_int_equal(choose(i, turn, i < 6), i % 3);
}

static void one_moves_for_good_from_a_peer_that_is_much_busier(void **state)
{
    (void)state;
    assert_int_equal(choose(0, 1, true), 0);
    pairing.peers[0].n_handovers = 5;
    pairing.peers[1].n_handovers = 2;
    pairing.peers[2].n_handovers = 1;
    assert_int_equal(choose(0, 2, true), 0);
    pairing.peers[0].n_handovers = 6;
    assert_int_equal(choose(0, 3, true), 2);
    pairing.peers[0].n_handovers = 0;
    assert_int_equal(choose(0, 4, true), 2);
}

static void a_resting_peer_gets_nothing(void **state)
{
    (void)state;
    assert_int_equal(choose(0, 1, true), 0);
    pairing.peers[0].is_resting = pairing.peers[1].is_resting = true;
    assert_int_equal(choose(0, 2, true), 2);
    assert_int_equal(choose(1, 1, true), 2);
    pairing.peers[2].is_resting = true;
    assert_int_equal(choose(0, 3, true), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(conversations_spread_and_then_stay, with_three_peers),
        cmocka_unit_test_setup(one_moves_for_good_from_a_peer_that_is_much_busier, with_three_peers),
        cmocka_unit_test_setup(a_resting_peer_gets_nothing, with_three_peers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
