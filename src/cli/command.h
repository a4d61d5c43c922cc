/* What a command is, and the parser that they share. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/json.h"

#define MODEL_HINT "MODEL is a folder, or a hub name such as HuggingFaceTB/SmolLM2-135M-Instruct"

struct flag {
    const char *name;  /* without its dashes; NULL ends a table */
    const char *value; /* what the value is called in the help; NULL for a switch */
    const char *help;
};

enum { MAX_OPERANDS = 2, MAX_FLAG_TABLES = 5 };

struct arguments {
    const char *operands[MAX_OPERANDS]; /* NULL where not given */
    json_t *flags;                      /* by name; see flag_text */
    json_t *mentions;                   /* each flag in the order given, as [name, value] */
    bool json;                          /* --json, which every command takes */
};

struct command {
    const char *name;
    const char *operands; /* for the help: "MODEL [PROMPT]" */
    int min_operands, max_operands;
    const char *summary;
    const struct flag *flags[MAX_FLAG_TABLES];
    bool (*run)(const struct arguments *args, struct error *err);
};

extern const struct command gateway_command;
extern const struct command serve_command, run_command, pull_command, tokenize_command, score_command,
    bench_command, profile_command, plan_command, doctor_command, rollout_command, verify_command;

/* Parses what follows the command's name. After any outcome, the caller calls arguments_free. */
bool arguments_parse(const struct command *command, int argc, char **argv, struct arguments *args,
                     struct error *err);
void arguments_free(struct arguments *args);

/* The flag's value, "" for a switch that was given, or NULL. The last mention counts. */
const char *flag_text(const struct arguments *args, const char *name);

/* Writes a file that a flag asks for. `what` names it in the message. */
bool write_result(const char *path, const struct buffer *content, const char *what, struct error *err);
bool refuse_result(const char *path, const char *what, struct error *err); /* with errno's reason */

/* A new array of the words of all the flag's mentions, which commas or spaces part. */
json_t *flag_list(const struct arguments *args, const char *name);

/* Prints a result on one line of standard output, and releases it. */
void print_json(json_t *result);
