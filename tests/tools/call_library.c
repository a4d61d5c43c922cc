/* Uses the library as any program would, through cairn.h alone.
 * Usage: call_library MODEL OPTIONS [generate|interrupt|score REQUEST]...
 * Each call runs on a thread of its own. One line is printed for each, in order: its result or its error,
 * a tab, and then in hexadecimal the content that was streamed. The word NULL stands for a null pointer. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cairn.h"

enum { MAX_CALLS = 32, MAX_STREAMED_BYTES = 4096 };

struct call {
    cairn_model *model;
    const char *verb, *request;
    pthread_t thread;
    char *result;
    cairn_error error;
    unsigned char streamed[MAX_STREAMED_BYTES];
    size_t n_streamed;
};

static const char *or_null(const char *word)
{
    return strcmp(word, "NULL") == 0 ? NULL : word;
}

static bool keep_text(void *context, const char *channel, const char *text, size_t length)
{
    struct call *call = context;
    if (strcmp(channel, "content") == 0 && length <= MAX_STREAMED_BYTES - call->n_streamed) {
        memcpy(call->streamed + call->n_streamed, text, length);
        call->n_streamed += length;
    }
    return strcmp(call->verb, "interrupt") != 0;
}

static void *make_call(void *context)
{
    struct call *call = context;
    call->result = strcmp(call->verb, "score") == 0
                       ? cairn_score(call->model, call->request, &call->error)
                       : cairn_generate(call->model, call->request, keep_text, call, &call->error);
    return NULL;
}

static void print_call(const struct call *call)
{
    if (call->result)
        printf("%s\t", call->result);
    else
        printf("%s: %s\t", call->error.kind, call->error.message);
    for (size_t i = 0; i < call->n_streamed; i++)
        printf("%02x", call->streamed[i]);
    putchar('\n');
}

int main(int argc, char **argv)
{
    static struct call calls[MAX_CALLS];
    const int n_calls = (argc - 3) / 2;
    if (argc < 3 || n_calls > MAX_CALLS) {
        fputs("Usage: call_library MODEL OPTIONS [generate|interrupt|score REQUEST]...\n", stderr);
        return 2;
    }
    cairn_error error;
    cairn_model *model = cairn_open(or_null(argv[1]), or_null(argv[2]), &error);
    if (!model) {
        printf("%s: %s\n", error.kind, error.message);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < n_calls; i++) {
        calls[i] =
            (struct call){.model = model, .verb = argv[3 + 2 * i], .request = or_null(argv[4 + 2 * i])};
        if (pthread_create(&calls[i].thread, NULL, make_call, &calls[i]) != 0)
            abort();
    }
    for (int i = 0; i < n_calls; i++) {
        pthread_join(calls[i].thread, NULL);
        print_call(&calls[i]);
        cairn_free(calls[i].result);
    }
    cairn_close(model);
    return EXIT_SUCCESS;
}
