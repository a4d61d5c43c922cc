/* Usage: ask MODEL
 * Asks a model one question, and prints the answer as it is written. */
#include <cairn.h>
#include <stdio.h>
#include <string.h>

static const char request[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"What is the capital of France?\"}],"
    " \"reasoning_effort\": \"none\", \"max_tokens\": 32, \"temperature\": 0}";

static bool print(void *file, const char *channel, const char *text, size_t length)
{
    if (strcmp(channel, "content") != 0)
        return true;
    return fwrite(text, 1, length, file) == length && fflush(file) == 0;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: ask MODEL\n", stderr);
        return 2;
    }
    cairn_error error;
    cairn_model *model = cairn_open(argv[1], "{\"quantize\": \"q8\"}", &error);
    char *result = model ? cairn_generate(model, request, print, stdout, &error) : NULL;
    const bool ok = result != NULL;
    if (ok)
        putchar('\n');
    else
        fprintf(stderr, "%s: %s\n", error.kind, error.message);
    cairn_free(result);
    cairn_close(model);
    return ok ? 0 : 1;
}
