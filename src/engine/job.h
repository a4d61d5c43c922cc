/* What the engine is asked to do: continue one sequence of ids. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "engine/parcel.h"
#include "engine/picture.h"
#include "engine/sampler.h"

enum { MAX_TOP_LOGPROBS = 20 };

/* Log-probabilities are the model's own, before any bias, penalty, temperature or grammar. */
struct token_report {
    struct scored_token token;
    bool in_prompt;
    int n_top;
    struct scored_token top[MAX_TOP_LOGPROBS];
};

enum job_end { JOB_STOPPED, JOB_OUT_OF_TOKENS, JOB_CANCELLED, JOB_FAILED };

/* The submitter owns a job, and keeps it and all that it points to until `finish` is called. The callbacks
 * run on the engine's thread, between steps, so they must be quick. */
struct job {
    const int32_t *prompt; /* at least one id, all in the vocabulary */
    int n_prompt;
    int max_tokens; /* with the prompt, within the budget's context */
    struct sampling sampling;
    bool wants_logprobs;
    bool scores_prompt; /* reports each of the prompt's tokens but the first */
    int n_top;

    /* Ascending lengths at which a later prompt is likely to part from this one: after the declaration of
     * tools, and after each of the client's messages, but not after notes that the format adds. */
    const int32_t *message_ends;
    int n_message_ends;
    const struct picture *pictures; /* in order */
    int n_pictures;
    const char *salt; /* optional; jobs share cached prefixes only if their salts are equal */
    size_t salt_length;
    struct parcel_sink *sink;     /* optional, */
    struct parcel_source *source; /* as is this; but not both */

    /* Optional. Called once, when the job first gets its turn, with the prompt tokens that it need not
     * compute. */
    void (*start)(struct job *job, int n_cached);
    void (*progress)(struct job *job, int n_prompt_done);
    /* Optional. Sets the logits of tokens that may not come next to -infinity. */
    void (*forbid)(struct job *job, float *logits);
    /* Returns whether to go on. */
    bool (*take_token)(struct job *job, const struct token_report *report);
    /* `failure` is NULL unless the job failed. */
    void (*finish)(struct job *job, enum job_end end, const struct error *failure);

    atomic_bool cancelled; /* the engine's */
};
