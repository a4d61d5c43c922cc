/* `cairn pull`: downloads a model, and prints its folder. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/utf8.h"
#include "checkpoint/hub.h"
#include "cli/command.h"

static const struct flag pull_flags[] = {
    {"revision", "NAME", "a branch, a tag or a commit (default: main)"},
    {"dir", "FOLDER", "put plain files in this folder, not in the Hugging Face cache"},
    {0},
};

static bool print_folder(const char *folder, bool as_json, struct error *err)
{
    if (!as_json)
        puts(folder);
    else if (utf8_valid_length(folder, strlen(folder)) == strlen(folder))
        print_json(json_pack("{s:s}", "path", folder));
    else
        return error_set(err, ERR_INVALID,
                         "the model is in %s, but JSON cannot hold a path that is not UTF-8", folder);
    return true;
}

static bool pull(const struct arguments *args, struct error *err)
{
    const char *model = args->operands[0];
    const struct pull_options options = {
        .revision = flag_text(args, "revision"), .folder = flag_text(args, "dir"), .files = FILES_WEIGHTS};
    if (options.folder && !*options.folder)
        return error_set(err, ERR_USAGE, "--dir needs the name of a folder");

    /* A folder needs no download, so a script can pass on any MODEL. */
    char *folder = !options.folder && file_exists(model)
                       ? model_locate(model, options.revision, options.files, err)
                       : hub_pull(model, &options, err);
    if (!folder)
        return false;
    char *absolute = folder[0] == '/' ? NULL : realpath(folder, NULL);
    const bool ok = print_folder(absolute ? absolute : folder, args->json, err);
    free(absolute);
    free(folder);
    return ok;
}

const struct command pull_command = {
    .name = "pull",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Download a model from a Hugging Face hub, and print its folder",
    .flags = {pull_flags},
    .run = pull,
};
