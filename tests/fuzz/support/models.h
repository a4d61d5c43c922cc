/* Model folders for the targets. */
#pragma once

#include "input.h"
#include "request/service.h"

/* A scratch folder with a file for each section. A tiktoken.model is given the 256 single bytes as its first
 * tokens, since it is refused without them. Remove it with scratch_folder_free. */
char *folder_of_input(const struct input *in);

/* Random weights, one thread and a short context. It fetches nothing, and can run no program. */
struct service *service_of_folder(const char *folder, bool ids_only, struct error *err);

/* tiny-k31, and the folders that tests/fuzz/models/ spells out: one for each way of calling tools. */
enum fixture { FIXTURE_KIMI, FIXTURE_TAGGED, FIXTURE_BARE, FIXTURE_PLAIN, N_FIXTURES };

/* It is opened once, and never closed. */
struct service *fixture_service(enum fixture which);

/* The one that the section "model" names by its digit. */
struct service *input_service(const struct input *in);
