/* The engine: takes jobs from any thread, and runs them in steps on a thread of its own. */
#pragma once

#include <stdatomic.h>

#include "engine/sampler.h"
#include "plan/budget.h"

enum { MAX_TOP_LOGPROBS = 20 };

/* Log-probabilities are the model's own, before any bias, penalty, temperature or grammar. */
struct token_report {
    struct scored_token token;
    bool in_prompt;
    int n_top;
    struct scored_token top[MAX_TOP_LOGPROBS];
};

enum job_end { JOB_STOPPED, JOB_OUT_OF_TOKENS, JOB_CANCELLED, JOB_FAILED };

/* One sequence to continue. The submitter owns it, and keeps it and its prompt until `finish` is called.
 * The callbacks run on the engine's thread, so they must be quick. */
struct job {
    const int32_t *prompt; /* at least one id, all in the vocabulary */
    int n_prompt;
    int max_tokens; /* with the prompt, within the budget's context */
    struct sampling sampling;
    bool wants_logprobs;
    bool scores_prompt; /* reports each of the prompt's tokens but the first */
    int n_top;

    void (*progress)(struct job *job, int n_prompt_done);
    /* Returns whether to go on. */
    bool (*take_token)(struct job *job, const struct token_report *report);
    /* `failure` is NULL unless the job failed. */
    void (*finish)(struct job *job, enum job_end end, const struct error *failure);

    atomic_bool cancelled; /* any thread may set it */
    struct job *next;      /* the engine's */
};

struct engine;

/* Loads the weights. The model and the device must outlive the engine. */
struct engine *engine_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct error *err);

/* Every job must have finished. */
void engine_close(struct engine *e);

void engine_submit(struct engine *e, struct job *job);
