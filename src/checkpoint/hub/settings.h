/* What the environment says about the hub. The variables are those of huggingface_hub. */
#pragma once

#include "base/error.h"

/* The cache's folder, which the caller frees. It need not exist. */
char *settings_cache_folder(struct error *err);

bool settings_offline(void);

struct hub_access {
    char *endpoint; /* without a final slash */
    char *origin;   /* of the endpoint, for messages */
    char *token;    /* or NULL */
    double timeout_s;
};

/* After any outcome, the caller frees `access`. */
bool settings_read_access(struct hub_access *access, struct error *err);
void hub_access_free(struct hub_access *access);
