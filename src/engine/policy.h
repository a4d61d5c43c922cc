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
bool policy_has_room(int n_pages_left, int n_running);

/* What a data group could offer a new prompt. */
struct offer {
    int n_new_tokens; /* that it would have to compute */
    int n_due_tokens; /* of other prompts */
    int n_sequences;  /* running or waiting */
    int n_used_pages;
    bool is_full; /* the prompt would have to wait */
};

/* A prompt goes where its prefix is, unless that group is busier by more than the prefix is worth. Nor does
 * it wait there for much longer than the prefix would take: the steps that it has waited count against full
 * groups. */
int policy_choose_group(const struct offer *offers, int n_groups, uint64_t n_steps_waited);

/* A sequence that does not fit lets so many later ones go first, and then the queue waits for it. */
enum { MAX_OVERTAKINGS = 8 };

/* What recent steps have cost. It starts as `{0}`. */
struct pace {
    double decode_s;  /* a step of decodes alone */
    double row_s;     /* each row of a prompt, on top of that */
    double draft_row; /* each row that drafts add to a step of decodes, as a share of that step */
    double depth;     /* the mean position of the rows that took `row_s` */
};

struct step_load {
    int n_decodes, n_prompt_rows;
    int n_draft_rows; /* beyond each decode's one: drafted, or replayed after a draft */
    double depth;     /* the mean position of the prompts' rows */
};

struct pace pace_after_load(struct pace pace, struct step_load load, double elapsed_s);

/* What a further row costs a step of so many decodes, in tokens that they could have had in that time. */
double policy_draft_row_cost(struct pace pace, int n_decodes);

/* How many of a draft's tokens to try, for the most tokens a second; 0 unless that clearly beats a plain
 * decode. With `replays`, the rows that were right are computed again unless all were. */
int policy_draft_length(const float *chances, int n_tokens, double row_cost, bool replays);

/* The time that pictures get between two steps. It is longer if the last step was empty, and so holds up
 * nobody. */
double policy_encoding_seconds(struct pace pace, bool beside_steps);

/* A running sequence's claim on a step. */
struct claim {
    int most_rows;  /* that it can use; 0 if it must sit this step out */
    int rows_to_go; /* until it, or one that waits for it, has something to show */
    bool decoding;
    int n_rows;   /* the answer */
    int n_missed; /* steps in a row for which it was ready to decode, and was left out */
    int position; /* of its first row */
};

/* What one step may take. */
struct step_room {
    int n_rows, n_decodes, n_prompt_rows;
    bool holds_up_decodes; /* that are not in it: of another group, or in another step of the pipeline */
    bool is_unpaced;       /* a step costs about the same however few rows it has */
};

/* A pipeline needs as many steps as it has stages. So decodes are spread over them, and prompts, which come
 * to `n_prompt_tokens`, are cut finer than a step could hold, if they are short. */
struct step_room policy_micro_batch(int step_rows, int n_stages, int n_decoding, int n_prompt_tokens);

/* Claims come in order of arrival. Decodes go first, and of those, the ones that have missed most steps.
 * Beside them, prompts get only as many rows as keep the step short; and deep in a long context they do
 * even alone. A quarter of those are the oldest prompt's, and the rest go to those nearest their goal. */
void policy_share_rows(struct claim *claims, int n_claims, struct step_room room, struct pace pace);
