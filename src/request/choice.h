/* One reply to a request: a job for the engine, whose callbacks turn tokens into events.
 *
 *     logits -> grammar -> (the engine samples) -> id -> reply parser -> stop strings -> events
 */
#pragma once

#include "request/generation.h"

/* Called on the engine's thread. After an EVENT_END the choice may be freed at any moment. */
typedef void event_sink(void *context, const struct event *fields, const char *text, size_t length);

/* Its events carry `index`. The service and the request must outlive it. */
struct job *choice_new(const struct service *s, const struct request *r, int index, uint64_t seed,
                       event_sink *sink, void *context);
void choice_free(struct job *job);
