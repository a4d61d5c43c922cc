/* libcairn: run a language model inside your program.
 *
 * Compile and link with `pkg-config --cflags --libs cairn`, or with CMake's find_package(cairn) and its
 * target cairn::cairn. docs/library.md lists every field, and examples/ask.c is a whole program; both are
 * installed in share/doc/cairn.
 *
 * Options, requests and results are JSON objects in UTF-8, ended by a NUL. Later releases may add fields.
 * No argument is kept after its call returns.
 *
 * On failure a function returns NULL and fills `error`, which may itself be NULL. The model stays usable
 * unless its device has failed. If malloc fails, the library aborts.
 *
 * Any thread may call any function. Calls on one model at the same time share its steps. */
#ifndef CAIRN_H
#define CAIRN_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CAIRN_API __attribute__((visibility("default")))

/* A loaded model, with its threads and its cache of prompts. */
typedef struct cairn_model cairn_model;

typedef struct cairn_error {
    /* "usage", "invalid", "not_found", "corrupt", "unsupported", "no_room", "io", "device" or "numeric".
     * Later releases may add others. The string is never freed. */
    const char *kind;
    char message[1024]; /* names the file or field at fault */
} cairn_error;

/* The release of the library that is running, such as "0.1.0". Do not free it. */
CAIRN_API const char *cairn_version(void);

/* Loads a model from a folder, or by its hub name, which may download it. `options` is NULL, or an object
 * such as {"quantize": "q8", "threads": 8}; an unknown option is an error. Release the model with
 * cairn_close. */
CAIRN_API cairn_model *cairn_open(const char *model, const char *options, cairn_error *error);

/* Frees a model, which no other call may be using. Takes NULL. */
CAIRN_API void cairn_close(cairn_model *model);

/* Receives a piece of a reply on the calling thread, and returns false to end the reply there. `channel` is
 * "content" or "reasoning"; ignore any other. The text is `length` bytes of whole characters, need not end
 * with a NUL, and lives until the callback returns. */
typedef bool cairn_on_text(void *context, const char *channel, const char *text, size_t length);

/* Answers {"messages": [...]}, a Chat Completions body, or continues {"prompt": TEXT or IDS}, and waits until
 * the reply has ended. `on_text` may be NULL; it is given `context`. Returns the whole reply, also one that
 * `on_text` has ended, for cairn_free:
 *
 *     {"text", "reasoning", "tool_calls" (if any), "ids", "finish_reason", "prompt_tokens"} */
CAIRN_API char *cairn_generate(cairn_model *model, const char *request, cairn_on_text *on_text, void *context,
                               cairn_error *error);

/* Gives the log-probability of each token but the first of {"prompt": TEXT or IDS} or {"messages": [...]}.
 * Returns {"prompt_logprobs", "perplexity", "greedy"}, for cairn_free. */
CAIRN_API char *cairn_score(cairn_model *model, const char *request, cairn_error *error);

/* Frees a result, which may outlive its model. Takes NULL. */
CAIRN_API void cairn_free(char *result);

#ifdef __cplusplus
}
#endif

#endif
