/* Judges a server against a recording. Both sides are always compared after the same tokens: a prompt is
 * scored as it is given, and a reply that parts from the recorded one is put back on it, or left there. */
#pragma once

#include "gateway/verify/subject.h"

/* Returns a new report, as `cairn verify --json` prints it, whether the server passes or not. Fails only if
 * there is no verdict, because the server wants another key or stays busy. A negative `tolerance` stands for
 * the default that suits the recording. */
json_t *judge_server(struct subject *s, const json_t *recording, double tolerance, struct error *err);
