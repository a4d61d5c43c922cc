/* What needs no server. tests/e2e/test_pull.py has the downloads. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/path.h"
#include "checkpoint/hub.h"
#include "checkpoint/hub/settings.h"
#include "support/check.h"

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define MODEL_HOME "hf/hub/models--acme--tiny"
#define SNAPSHOT MODEL_HOME "/snapshots/" COMMIT

static struct error err;

static void put(const char *path, const char *text)
{
    assert_ok(path_write_text(path, text, &err), &err);
}

static void assert_cached(const char *revision, enum model_files files, bool expected)
{
    char *folder = model_locate("acme/tiny", revision, files, &err);
    if (expected) {
        assert_ok(folder, &err);
        assert_string_equal(folder, SNAPSHOT);
    } else {
        assert_fails(folder, &err, "HF_HUB_OFFLINE");
    }
    free(folder);
}

static void a_snapshot_counts_only_for_what_it_holds(void **state)
{
    (void)state;
    put(SNAPSHOT "/config.json", "{}");
    assert_cached(NULL, FILES_CONFIG, false);
    assert_cached(COMMIT, FILES_CONFIG, true);
    put(MODEL_HOME "/refs/main", "../snapshots/" COMMIT);
    assert_cached(NULL, FILES_CONFIG, false);
    put(MODEL_HOME "/refs/main", COMMIT "\r\n");
    assert_cached(NULL, FILES_CONFIG, true);

    put(SNAPSHOT "/tiktoken.model", "");
    assert_cached(NULL, FILES_TEXT, false);
    put(SNAPSHOT "/tokenizer_config.json", "{}");
    assert_cached(NULL, FILES_TEXT, true);

    put(SNAPSHOT "/model-1-of-2.safetensors", "");
    assert_ok(path_write_link(SNAPSHOT "/model-2-of-2.safetensors", "../../blobs/b", &err), &err);
    assert_cached(NULL, FILES_WEIGHTS, false);
    put(MODEL_HOME "/blobs/b", "ab");
    assert_cached(NULL, FILES_WEIGHTS, true);
    put(MODEL_HOME "/.cairn/" COMMIT ".weights", "{\"model-2-of-2.safetensors\": 3}");
    assert_cached(NULL, FILES_WEIGHTS, false);
}

static void explains_paths_that_are_no_model_folder(void **state)
{
    (void)state;
    put("mine/config.json", "{}");
    put("q4.gguf", "");
    put(SNAPSHOT "/config.json", "{}");
    assert_fails(model_locate("mine/config.json", NULL, FILES_TEXT, &err), &err, "folder instead: mine/");
    assert_fails(model_locate("q4.gguf", NULL, FILES_TEXT, &err), &err, "is a GGUF file");
    assert_fails(model_locate("mine", "v1", FILES_TEXT, &err), &err, "--revision applies to a hub name");
    assert_fails(model_locate(MODEL_HOME, NULL, FILES_TEXT, &err), &err, "a folder inside");
    assert_fails(model_locate("mine/other", NULL, FILES_TEXT, &err), &err, "does not exist");
}

static void refuses_what_is_no_hub_name(void **state)
{
    (void)state;
    static const char *const names[] = {"",     "/",    "a/",     "/a",    "a/b/c",
                                        "../a", "a/.b", "a--b/c", "a/b?c", "a/\xC3\xA9"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_fails(hub_pull(names[i], &(struct pull_options){0}, &err), &err, "OWNER/NAME");
}

static void refuses_bad_settings(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"HF_ENDPOINT", "hub.example"}, {"HF_HUB_DOWNLOAD_TIMEOUT", "soon"}, {"HF_TOKEN", "a\r\nb: c"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hub_access access;
        setenv(cases[i][0], cases[i][1], 1);
        assert_fails(settings_read_access(&access, &err), &err, cases[i][0]);
        hub_access_free(&access);
        unsetenv(cases[i][0]);
    }
}

int main(void)
{
    setenv("HF_HUB_OFFLINE", "True", 1);
    setenv("HF_HUB_CACHE", "hf/hub", 1);
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(a_snapshot_counts_only_for_what_it_holds),
        IN_SCRATCH_FOLDER(explains_paths_that_are_no_model_folder),
        IN_SCRATCH_FOLDER(refuses_what_is_no_hub_name),
        IN_SCRATCH_FOLDER(refuses_bad_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
