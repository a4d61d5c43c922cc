/* Looks a MODEL argument up as a command would, and prints its folder.
 * Usage: locate_model config|text|weights MODEL */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "checkpoint/hub.h"

static int locate(const char *model, enum model_files files)
{
    struct error err;
    char *folder = model_locate(model, NULL, files, &err);
    if (!folder) {
        log_error("%s", err.message);
        return EXIT_FAILURE;
    }
    puts(folder);
    free(folder);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    static const char *const parts[] = {
        [FILES_CONFIG] = "config", [FILES_TEXT] = "text", [FILES_WEIGHTS] = "weights"};
    for (size_t i = 0; argc == 3 && i < COUNT_OF(parts); i++)
        if (strcmp(argv[1], parts[i]) == 0)
            return locate(argv[2], (enum model_files)i);
    fputs("Usage: locate_model config|text|weights MODEL\n", stderr);
    return 2;
}
