/* The `cairn` program: picks a command, and turns its outcome into an exit status. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/spelling.h"
#include "cli/model_flags.h"
#include "engine/team/worker.h"

enum { EXIT_USAGE = 2 };

static const struct command *const commands[] = {
    &serve_command, &gateway_command, &run_command,  &pull_command,   &tokenize_command, &score_command,
    &bench_command, &profile_command, &plan_command, &doctor_command, &rollout_command,  &verify_command,
    NULL,
};

static void print_overview(FILE *to)
{
    fputs("cairn runs Kimi K3.1 Pro, and other language models, on CPUs and Ascend NPUs.\n"
          "Its Ascend back end has never run on an NPU: start with `cairn doctor --device ascend`.\n\n"
          "Usage: cairn COMMAND [ARGUMENTS]\n\nCommands:\n",
          to);
    for (size_t i = 0; commands[i]; i++)
        fprintf(to, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n" MODEL_HINT ".\n"
          "`cairn COMMAND --help` lists a command's flags; `cairn --version` prints the version.\n",
          to);
}

static void print_flag(const struct flag *flag)
{
    char *usage = xasprintf("--%s %s", flag->name, flag->value ? flag->value : "");
    printf("  %-24s  %s\n", usage, flag->help);
    free(usage);
}

static void print_help(const struct command *command)
{
    printf("%s\n\nUsage: cairn %s %s%s[FLAGS]\n\nFlags:\n", command->summary, command->name,
           command->operands, *command->operands ? " " : "");
    for (int table = 0; table < MAX_FLAG_TABLES && command->flags[table]; table++)
        for (const struct flag *flag = command->flags[table]; flag->name; flag++)
            print_flag(flag);
    print_flag(&(struct flag){"json", NULL, "print the result as one JSON object"});
}

static bool has_flag(int argc, char **argv, const char *flag)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
        if (strcmp(argv[i], flag) == 0)
            return true;
    return false;
}

static const struct command *find_command(const char *name, struct error *err)
{
    struct spelling guess = spelling_start(name, strlen(name));
    for (size_t i = 0; commands[i]; i++) {
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
        spelling_consider(&guess, commands[i]->name);
    }
    if (name[0] == '-')
        error_set(err, ERR_USAGE,
                  "the command comes before %s: cairn COMMAND [ARGUMENTS]; see `cairn --help`", name);
    else if (guess.best)
        error_set(err, ERR_USAGE, "there is no command \"%s\"; did you mean \"%s\"?", name, guess.best);
    else
        error_set(err, ERR_USAGE, "there is no command \"%s\"; see `cairn --help`", name);
    return NULL;
}

static bool may_have_ranks(const char *name)
{
    for (size_t i = 0; commands[i]; i++)
        for (int table = 0; table < MAX_FLAG_TABLES; table++)
            if (commands[i]->flags[table] == model_flags && strcmp(commands[i]->name, name) == 0)
                return true;
    return strcmp(name, RANK_COMMAND) == 0;
}

static bool dispatch(int argc, char **argv, struct error *err)
{
    if (has_flag(argc, argv, "--version")) {
        if (has_flag(argc, argv, "--json"))
            print_json(json_pack("{s:s}", "version", CAIRN_VERSION));
        else
            puts("cairn " CAIRN_VERSION);
        return true;
    }
    if (strcmp(argv[1], RANK_COMMAND) == 0)
        return error_set(err, ERR_USAGE,
                         "cairn starts its ranks itself; give a layout, such as `cairn serve MODEL --tp 2`");
    const bool help_first =
        strcmp(argv[1], "help") == 0 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
    if (help_first && (argc == 2 || argv[2][0] == '-' || strcmp(argv[2], "help") == 0)) {
        print_overview(stdout);
        return true;
    }
    const struct command *command = find_command(argv[help_first ? 2 : 1], err);
    if (!command)
        return false;
    if (help_first || has_flag(argc, argv, "--help") || has_flag(argc, argv, "-h")) {
        print_help(command);
        return true;
    }
    struct arguments args;
    const bool ok = arguments_parse(command, argc - 2, argv + 2, &args, err) && command->run(&args, err);
    arguments_free(&args);
    return ok;
}

int main(int argc, char **argv)
{
    prctl(PR_SET_NAME, program_invocation_short_name); /* from the archive, it would have the loader's */
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    struct error err = {0};
    enum process_role role = ROLE_DRIVER;
    bool ok = !may_have_ranks(argv[1]) || ranks_join(worker_run, &role, &err);
    log_set_verbose(role == ROLE_DRIVER);
    ok = ok && (role == ROLE_RANK || dispatch(argc, argv, &err));
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = error_set(&err, ERR_IO, "cannot write to standard output: %s", strerror(errno));
    if (!ok)
        log_error("%s", err.message);
    const int status = ok ? EXIT_SUCCESS : err.code == ERR_USAGE ? EXIT_USAGE : EXIT_FAILURE;
    if (!ranks_leave())
        _exit(status);
    return status;
}
