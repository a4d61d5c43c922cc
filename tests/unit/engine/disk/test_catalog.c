#include "engine/disk/catalog.h"
#include "support/check.h"

/* Keys are single bytes here. */
static struct record *add(struct catalog *c, uint8_t origin, uint8_t key, bool has_state)
{
    return catalog_add(c, &(struct entry_id){{{origin}}, {{key}}, 64, has_state}, 10);
}

static void expect_evictions(struct catalog *c, const struct record *spared, const char *keys)
{
    for (; *keys; keys++) {
        struct record *victim = catalog_victim(c, spared);
        assert_non_null(victim);
        assert_int_equal(victim->id.key.bytes[0], *keys);
        catalog_remove(c, victim);
    }
    assert_null(catalog_victim(c, spared));
}

/*   a - b - c - X        Capitals are states.
 *        \- d - Y
 *   e - Z              */
static void chains_go_from_their_ends_and_a_shared_start_goes_last(void **state)
{
    (void)state;
    struct catalog c;
    catalog_init(&c, 8);
    add(&c, 0, 'a', false);
    add(&c, 'a', 'b', false);
    add(&c, 'b', 'c', false);
    struct record *x = add(&c, 'c', 'X', true);
    add(&c, 'b', 'd', false);
    add(&c, 'd', 'Y', true);
    add(&c, 0, 'e', false);
    add(&c, 'e', 'Z', true);
    catalog_touch(&c, x);
    expect_evictions(&c, x, "YdZe");
    assert_int_equal(c.size_bytes, 40);
    expect_evictions(&c, NULL, "Xcba");
    catalog_free(&c);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chains_go_from_their_ends_and_a_shared_start_goes_last)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
