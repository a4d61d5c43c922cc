/* How far one server's log-probabilities are from another's. Pure functions of plain data.
 *
 * Rounding moves every position a little. It also flips a router's or an indexer's near tie now and then,
 * which moves a few positions a lot. So neither a mean nor a maximum tells rounding from a fault; quantiles
 * do. They are taken over each stretch of positions, or sound ones would outvote a fault that begins late. */
#pragma once

#include <stddef.h>

#include "base/json.h"

enum { STRETCH_POSITIONS = 256 };

/* The mean absolute difference over the tokens of a position, as transcript.h has them, after equal tokens.
 * A token that one side lists and the other does not counts with the least that it can have moved. */
double position_error(const json_t *recorded, const json_t *judged);

/* The token's log-probability, or NaN if the position does not list it. */
double position_logprob(const json_t *position, const json_t *token);

/* The errors of a run of positions. It starts as `{0}`. */
struct error_list {
    double *errors;
    size_t count, capacity;
};

void error_list_add(struct error_list *list, double error);
void error_list_free(struct error_list *list);

struct deviation {
    double value;                /* the least tolerance under which every stretch passes */
    size_t first, end;           /* the stretch that set it */
    double median, p90, largest; /* over all positions */
};

/* All zero for an empty list. */
struct deviation deviation_of(const struct error_list *list);

/* The default tolerance, in nats, for a model of this sensitivity (recording.h). In a trained model a small
 * disturbance dies away. In one of random weights it does not, so one flip moves all that follows it. */
double tolerance_for(double sensitivity);
