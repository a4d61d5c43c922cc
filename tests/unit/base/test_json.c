#include <string.h>

#include "base/json.h"
#include "base/path.h"
#include "support/check.h"

static struct error err;
static bool ok;

static json_t *parse(const char *text)
{
    return json_parse_object(text, strlen(text), "the body", &err);
}

/* The fields live until the next call. */
static const struct json_fields *fields_of(const char *text)
{
    static json_t *object;
    static struct json_fields fields = {.code = ERR_CORRUPT, .ok = &ok, .err = &err};
    json_decref(object);
    fields.object = object = parse(text);
    assert_ok(object, &err);
    ok = true;
    return &fields;
}

static void only_objects_are_documents(void **state)
{
    (void)state;
    assert_fails(parse("[]"), &err, "the body must hold a JSON object");
    assert_fails(parse("3"), &err, "must hold a JSON object");
    assert_fails(parse("{\n\"a\": }"), &err, "not valid JSON at line 2");
    assert_fails(parse(""), &err, "not valid JSON");
    assert_ok(path_write_text("c.json", "version https://git-lfs.github.com/spec/v1\n", &err), &err);
    assert_fails(json_read_object("c.json", &err), &err, "c.json is a Git LFS pointer");
}

static void text_is_compared_past_a_nul(void **state)
{
    (void)state;
    const json_t *object = fields_of("{\"plain\": \"a\", \"longer\": \"a\\u0000b\"}")->object;
    assert_true(json_is_text(json_member(object, "plain"), "a"));
    assert_false(json_is_text(json_member(object, "longer"), "a"));
    assert_false(json_is_text(json_member(object, "absent"), ""));
}

static void reads_each_type(void **state)
{
    (void)state;
    const struct json_fields *f =
        fields_of("{\"i\": 4.0, \"n\": 2, \"b\": false, \"s\": \"y\", \"a\": [{\"k\": 5}]}");
    assert_true(json_field_require(f, "b"));
    assert_int_equal(json_field_int(f, "i", 0, 4, 4), 4);
    assert_close(json_field_number(f, "n", 0, 2, 2), 2, 0);
    assert_false(json_field_bool(f, "b", true));
    assert_string_equal(json_field_string(f, "s", ""), "y");
    assert_int_equal(json_field_choice(f, "s", 0, (const char *const[]){"x", "y", NULL}), 1);
    const struct json_fields item = json_field_item(f, "a", 0);
    assert_int_equal(json_field_int(&item, "k", 0, 0, 9), 5);
    assert_ok(ok, &err);
}

static void null_is_absent(void **state)
{
    (void)state;
    const struct json_fields *f = fields_of("{\"a\": null}"), inner = json_field_object(f, "a");
    assert_int_equal(json_field_int(f, "a", -1, 0, 9), -1);
    assert_true(json_field_bool(&inner, "b", true));
    assert_ok(ok, &err);
    assert_fails(json_field_require(&inner, "b"), &err, "a.b is missing");
}

static void refuses_what_is_no_integer_in_range(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "{\"a\": 0}",    "{\"a\": 10}", "{\"a\": 4.5}", "{\"a\": 1e300}", "{\"a\": \"4\"}",
        "{\"a\": true}", NULL};
    for (const char *const *text = texts; *text; text++) {
        assert_int_equal(json_field_int(fields_of(*text), "a", 7, 1, 9), 7);
        assert_fails(ok, &err, "a must be a whole number from 1 to 9");
    }
}

static void says_what_a_field_should_be(void **state)
{
    (void)state;
    json_field_number(fields_of("{\"a\": 1.5}"), "a", 0, 0, 1);
    assert_fails(ok, &err, "a must be a number from 0 to 1");
    json_field_bool(fields_of("{\"a\": 1}"), "a", false);
    assert_fails(ok, &err, "a must be true or false");
    json_field_array(fields_of("{\"a\": {}}"), "a");
    assert_fails(ok, &err, "a must be an array");
    json_field_item(fields_of("{\"a\": [{}, 1]}"), "a", 1);
    assert_fails(ok, &err, "a[1] must be an object");
    json_field_choice(fields_of("{\"a\": \"z\"}"), "a", 0, (const char *const[]){"x", "y", NULL});
    assert_fails(ok, &err, "a is \"z\", but cairn knows only \"x\", \"y\"");
}

static void the_first_failure_sticks(void **state)
{
    (void)state;
    const struct json_fields *f = fields_of("{\"a\": {\"b\": [{\"c\": 1}]}, \"d\": 2}");
    const struct json_fields a = json_field_object(f, "a"), item = json_field_item(&a, "b", 0);
    assert_null(json_field_string(&item, "c", NULL));
    assert_int_equal(json_field_int(f, "d", 7, 0, 9), 7);
    json_field_require(f, "e");
    assert_fails(ok, &err, "a.b[0].c must be a string");
    assert_int_equal(err.code, ERR_CORRUPT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(only_objects_are_documents),
        IN_SCRATCH_FOLDER(text_is_compared_past_a_nul),
        IN_SCRATCH_FOLDER(reads_each_type),
        IN_SCRATCH_FOLDER(null_is_absent),
        IN_SCRATCH_FOLDER(refuses_what_is_no_integer_in_range),
        IN_SCRATCH_FOLDER(says_what_a_field_should_be),
        IN_SCRATCH_FOLDER(the_first_failure_sticks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
