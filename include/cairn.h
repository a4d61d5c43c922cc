/* libcairn: run a language model inside your program.
 *
 * Options, requests and results are JSON objects in UTF-8, so later releases can add to them. Any thread
 * may call any function, but nothing may be using a model when it is closed. On failure a function returns
 * NULL and fills `error`, which may itself be NULL. docs/library.md lists every field. */
#ifndef CAIRN_H
#define CAIRN_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CAIRN_API __attribute__((visibility("default")))

typedef struct cairn_model cairn_model;

typedef struct cairn_error {
    /* "usage", "invalid", "not_found", "corrupt", "unsupported", "no_room", "io", "device" or "numeric" */
    const char *kind;
    char message[1024]; /* names the file or field at fault */
} cairn_error;

CAIRN_API const char *cairn_version(void);

/* Loads a model from a folder, or by its hub name. `options` may be NULL: {"quantize": "q8", "threads": 8}.
 */
CAIRN_API cairn_model *cairn_open(const char *model, const char *options, cairn_error *error);
CAIRN_API void cairn_close(cairn_model *model); /* takes NULL */

/* Receives a piece of a reply on the calling thread, and returns false to end the reply there. `channel` is
 * "content" or "reasoning"; ignore any other. The text is whole characters, and lives until the call returns.
 */
typedef bool cairn_on_text(void *context, const char *channel, const char *text, size_t length);

/* Answers {"messages": [...]}, a Chat Completions body, or continues {"prompt": TEXT or IDS}. `on_text` may
 * be NULL. Returns what `cairn run --json` prints. */
CAIRN_API char *cairn_generate(cairn_model *model, const char *request, cairn_on_text *on_text, void *context,
                               cairn_error *error);

/* Scores {"prompt": TEXT or IDS}. Returns what `cairn score --json` prints. */
CAIRN_API char *cairn_score(cairn_model *model, const char *request, cairn_error *error);

CAIRN_API void cairn_free(char *result); /* takes NULL */

#ifdef __cplusplus
}
#endif

#endif
