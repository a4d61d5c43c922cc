/* The real scheduler and prefix cache, over a toy model that is nothing but bookkeeping.
 *
 * The toy's state after a prefix is a hash of that prefix, and each row of a page holds the same for its
 * position. A step reads its source slot and its pages, and fails the test unless they agree. The next token
 * is a function of the hash, so a reply shows whether all was in its right place. */
#pragma once

#include "engine/scheduler.h"

enum { TOY_VOCAB = 16, TOY_POISON = TOY_VOCAB - 1 /* is never generated, and makes every later logit NaN */ };

struct toy_job {
    struct job job;
    struct id_list prompt, message_ends, reply;
    int n_cached, n_scored;
    int64_t start_step, first_token_step, last_token_step, longest_wait_steps;
    bool has_ended;
    enum job_end end;
    struct simulation *simulation;
};

struct simulation {
    struct scheduler scheduler;
    struct budget budget;
    struct step *step;
    uint32_t *rows, *slots;
    float *logits; /* for each flight */
    int oldest_flight, n_flying, most_flying;
    int depth; /* the steps in flight at which the oldest lands; at first, the stages */
    struct pace pace;
    bool reads_all_rows; /* or else only the last before each step, which is quicker */
    bool is_audited;     /* every few steps, and not only at the end */
    double key_s;        /* what a prompt's row takes for each position before it; at first, nothing */
    double step_s;       /* of the last that landed */
    int64_t n_steps, n_further_parts;
    uint64_t n_requests;
};

/* A budget of these counts. A model without recurrent state has no slots. */
struct budget toy_budget(int n_seats, int n_pages, int n_slots, int step_rows);

struct simulation *simulation_new(struct budget budget);

/* Checks that all pools are back at their idle counts. */
void simulation_free(struct simulation *sim);

/* The caller may still change the job, until the next step. */
struct toy_job *simulation_submit(struct simulation *sim, const int32_t *ids, size_t n, int max_tokens,
                                  const char *salt);
void toy_job_set_ends(struct toy_job *t, const struct id_list *ends);

/* Checks that its reply is the one that it would get alone, or the start of that if it was cut short. */
void toy_job_free(struct toy_job *t);

/* Launches a step, and lands the oldest if the pipeline is full or there was none to launch. Returns whether
 * there was anything to do. Each row takes a millisecond, and each step twenty more. */
bool simulation_step(struct simulation *sim);
void simulation_drain(struct simulation *sim);

/* Runs one job to its end, and returns its cached tokens. */
int simulation_cached(struct simulation *sim, const int32_t *ids, size_t n, int max_tokens);

/* A drafter that knows the toy's replies, and spoils most drafts at some place, at times with poison. */
struct drafter *toy_drafter_new(int n_prompt);

void toy_add_random(struct id_list *ids, int n, struct random *random);
