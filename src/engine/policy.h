/* The scheduler's decisions, as pure functions of plain data. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Who gets a seat, and who loses one. */
struct standing {
    uint64_t arrival;
    int tenant_seats;  /* held by sequences with its salt */
    int request_seats; /* held by sequences that were submitted with it */
    bool has_run;      /* it was pre-empted */
};

/* Pre-empted sequences come first. Then seats are shared evenly between tenants, and then between requests,
 * and otherwise go in order of arrival. */
bool policy_admits_before(struct standing a, struct standing b);

/* When pages run out, the latest arrival of the largest tenant gives way. That is never the earliest arrival
 * of all, so some sequence always finishes. */
bool policy_preempts_before(struct standing a, struct standing b);

/* A sequence needs its prompt's pages, and must leave one for each that is running, to grow by. */
bool policy_has_room(int n_pages_lacking, int n_spare_pages, int n_running);

/* A sequence that does not fit lets so many later ones go first, and then the queue waits for it. */
enum { MAX_OVERTAKINGS = 8 };

/* What recent steps have cost. It starts as `{0}`. */
struct pace {
    double decode_s; /* a step of decodes alone */
    double row_s;    /* each row of a prompt, on top of that */
};

struct pace pace_after_step(struct pace pace, int n_decodes, int n_prompt_rows, double elapsed_s);

/* The time that pictures get between two steps. It is longer if the last step was empty, and so holds up
 * nobody. */
double policy_encoding_seconds(struct pace pace, bool beside_steps);

/* A running sequence's claim on a step. */
struct claim {
    int most_rows;  /* that it can use; 0 if it must sit this step out */
    int rows_to_go; /* until it, or one that waits for it, has something to show */
    bool decoding;
    int n_rows; /* the answer */
};

/* Claims come in order of arrival. Decodes go first. Beside them, prompts get only as many rows as keep the
 * step short. A quarter of those are the oldest prompt's, and the rest go to those nearest their goal. */
void policy_share_rows(struct claim *claims, int n_claims, int step_rows, struct pace pace);
