/* Stands in for libFuzzer: gives a target each file that is named. */
#include <stdio.h>

#include "base/file.h"
#include "invariants.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        struct error err;
        struct buffer file = {0};
        fprintf(stderr, "%s\n", argv[i]);
        if (!file_read(argv[i], &file, &err))
            broken(err.message, __FILE__, __LINE__);
        LLVMFuzzerTestOneInput((const uint8_t *)buffer_text(&file), file.length);
        buffer_free(&file);
    }
    if (!fuzz_got_through)
        fputs("Every input was refused at the door, so these are no seeds for this target.\n", stderr);
    return fuzz_got_through ? EXIT_SUCCESS : EXIT_FAILURE;
}
