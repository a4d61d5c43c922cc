/* The gateway's config, as it and each of its parts check it. Nothing is put in force, so no worker is called
 * and no command is run. A worker's URL must keep its form when it is read again. */
#include "gateway/core.h"
#include "gateway/discovery.h"
#include "invariants.h"

static void check_workers(const json_t *root)
{
    struct error err;
    bool ok = true;
    const struct json_fields f = {.object = root, .ok = &ok, .err = &err};
    for (size_t i = 0; i < json_array_size(json_member(root, "workers")); i++) {
        char *url = replica_url(discovery_read_item(&f, i, SOURCE_CONFIG).url, &err);
        REQUIRE(ok && url && !strpbrk(url, " \r\n"));
        char *again = replica_url(url, &err);
        REQUIRE(again && strcmp(url, again) == 0);
        free(url);
        free(again);
        fuzz_got_through = true;
    }
}

void fuzz(const struct input *in)
{
    static struct core core;
    struct error err = {0};
    json_t *root = json_parse_object(in->sections[0].data, in->sections[0].length, "the config", &err);
    if (succeeded(root && config_check(&core, root, &err), &err))
        check_workers(root);
    json_decref(root);
}
