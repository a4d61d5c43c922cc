#include "models.h"

#include "base/file.h"
#include "invariants.h"
#include "support/check.h"

enum { CONTEXT_TOKENS = 4096 };

static void add_single_bytes(struct buffer *ranks)
{
    static struct buffer lines;
    struct error err;
    if (!lines.length)
        REQUIRE(file_read(TEST_DATA "/tiny-k31/tiktoken.model", &lines, &err));
    buffer_add(ranks, lines.data, lines.length);
}

char *folder_of_input(const struct input *in)
{
    char *folder = scratch_folder_new();
    for (const struct section *s = in->sections; s < in->sections + in->count; s++) {
        struct buffer file = {0};
        if (strcmp(s->name, "tiktoken.model") == 0)
            add_single_bytes(&file);
        buffer_add(&file, s->data, s->length);
        if (section_is_file(s))
            free(scratch_file(folder, s->name, file.data, file.length));
        buffer_free(&file);
    }
    return folder;
}

struct service *service_of_folder(const char *folder, bool ids_only, struct error *err)
{
    REQUIRE(setenv("PATH", "/dev/null", 1) == 0); /* so no PDF reaches poppler */
    bool ok = true;
    struct service_options options = service_options_read(&(struct json_fields){.ok = &ok, .err = err});
    options.random_weights = options.with_files = options.with_images = true;
    options.ids_only = ids_only;
    options.context_tokens = CONTEXT_TOKENS;
    options.device.n_threads = 1;
    options.engine.chooses_threads = false;
    return service_open(folder, &options, err);
}

static char *unpack(const char *path)
{
    struct error err;
    struct buffer file = {0};
    struct input in;
    assert_ok(file_read(path, &file, &err), &err);
    input_read(&in, file.data, file.length);
    char *folder = folder_of_input(&in);
    input_free(&in);
    buffer_free(&file);
    return folder;
}

struct service *fixture_service(enum fixture which)
{
    static const char *const paths[N_FIXTURES] = {TEST_DATA "/tiny-k31", TEST_DATA "/../fuzz/models/tagged",
                                                  TEST_DATA "/../fuzz/models/bare",
                                                  TEST_DATA "/../fuzz/models/plain"};
    static struct service *services[N_FIXTURES];
    if (services[which])
        return services[which];
    struct error err;
    char *folder = which == FIXTURE_KIMI ? NULL : unpack(paths[which]);
    services[which] = service_of_folder(folder ? folder : paths[which], false, &err);
    if (!services[which] || !service_has_chat(services[which], &err))
        broken(err.message, __FILE__, __LINE__);
    if (folder)
        scratch_folder_free(folder);
    return services[which];
}

struct service *input_service(const struct input *in)
{
    return fixture_service(section_byte(input_find(in, "model"), 0) % N_FIXTURES);
}
