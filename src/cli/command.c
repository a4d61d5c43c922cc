#include "cli/command.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/spelling.h"

static const struct flag *find_flag(const struct command *command, const char *name, size_t length,
                                    struct error *err)
{
    struct spelling guess = spelling_start(name, length);
    for (int table = 0; table < MAX_FLAG_TABLES && command->flags[table]; table++) {
        for (const struct flag *flag = command->flags[table]; flag->name; flag++) {
            if (strlen(flag->name) == length && memcmp(flag->name, name, length) == 0)
                return flag;
            spelling_consider(&guess, flag->name);
        }
    }
    spelling_consider(&guess, "json");
    spelling_consider(&guess, "help");
    if (guess.best)
        error_set(err, ERR_USAGE, "%s has no flag --%.*s; did you mean --%s?", command->name, (int)length,
                  name, guess.best);
    else
        error_set(err, ERR_USAGE, "%s has no flag --%.*s; see `cairn %s --help`", command->name, (int)length,
                  name, command->name);
    return NULL;
}

/* Takes the flag at argv[*at], and its value. */
static bool parse_flag(const struct command *command, int argc, char **argv, int *at, struct arguments *args,
                       struct error *err)
{
    const char *name = argv[*at] + 2;
    if (strcmp(name, "json") == 0)
        return args->json = true;
    const size_t length = strcspn(name, "=");
    if (strncmp(name, "json=", length + 1) == 0 && name[length])
        return error_set(err, ERR_USAGE, "--json takes no value");
    const struct flag *flag = find_flag(command, name, length, err);
    if (!flag)
        return false;
    const char *value = name[length] ? name + length + 1 : NULL;
    if (value && !flag->value)
        return error_set(err, ERR_USAGE, "--%s takes no value", flag->name);
    if (!value && flag->value) {
        if (*at + 1 == argc || strncmp(argv[*at + 1], "--", 2) == 0)
            return error_set(err, ERR_USAGE, "--%s needs a value: --%s %s", flag->name, flag->name,
                             flag->value);
        value = argv[++*at];
    }
    json_object_set_new(args->flags, flag->name, json_string_nocheck(value ? value : ""));
    json_array_append_new(args->mentions,
                          json_pack("[s, O]", flag->name, json_object_get(args->flags, flag->name)));
    return true;
}

/* A prompt may well begin with a dash, as "-1 is odd" does; a flag is one word. */
static bool looks_like_short_flag(const char *word)
{
    return word[0] == '-' && word[1] >= 'A' && !strchr(word, ' ');
}

bool arguments_parse(const struct command *command, int argc, char **argv, struct arguments *args,
                     struct error *err)
{
    *args = (struct arguments){.flags = json_object(), .mentions = json_array()};
    int n_operands = 0;
    bool flags_ended = false;
    for (int at = 0; at < argc; at++) {
        const char *word = argv[at];
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && strncmp(word, "--", 2) == 0) {
            if (!parse_flag(command, argc, argv, &at, args, err))
                return false;
        } else if (!flags_ended && looks_like_short_flag(word)) {
            return error_set(err, ERR_USAGE,
                             "%s has no flag %s; flags begin with two dashes, see `cairn %s --help`",
                             command->name, word, command->name);
        } else if (command->max_operands == 0) {
            return error_set(err, ERR_USAGE, "%s takes no arguments, but got \"%s\"", command->name, word);
        } else if (n_operands == command->max_operands) {
            return error_set(err, ERR_USAGE,
                             "unexpected argument \"%s\"; put text with spaces in quotes: cairn %s %s", word,
                             command->name, command->operands);
        } else {
            args->operands[n_operands++] = word;
        }
    }
    if (n_operands < command->min_operands)
        return error_set(err, ERR_USAGE, "an argument is missing: cairn %s %s%s", command->name,
                         command->operands, strstr(command->operands, "MODEL") ? "; " MODEL_HINT : "");
    return true;
}

void arguments_free(struct arguments *args)
{
    json_decref(args->flags);
    json_decref(args->mentions);
}

const char *flag_text(const struct arguments *args, const char *name)
{
    return json_string_value(json_object_get(args->flags, name));
}

bool refuse_result(const char *path, const char *what, struct error *err)
{
    return error_set(err, ERR_IO, "cannot write the %s to %s: %s", what, path, strerror(errno));
}

bool write_result(const char *path, const struct buffer *content, const char *what, struct error *err)
{
    FILE *file = fopen(path, "we");
    const bool is_written = file && fwrite(content->data, 1, content->length, file) == content->length;
    return (file && fclose(file) == 0 && is_written) || refuse_result(path, what, err);
}

json_t *flag_list(const struct arguments *args, const char *name)
{
    json_t *words = json_array();
    for (size_t i = 0; i < json_array_size(args->mentions); i++) {
        const json_t *mention = json_array_get(args->mentions, i);
        if (!json_is_text(json_array_get(mention, 0), name))
            continue;
        const char *rest = json_string_value(json_array_get(mention, 1));
        for (size_t n; (n = strcspn(rest += strspn(rest, ", "), ", ")); rest += n)
            json_array_append_new(words, json_stringn_nocheck(rest, n));
    }
    return words;
}

void print_json(json_t *result)
{
    /* Nine digits tell any two f32 values apart. */
    json_dumpf(result, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(result);
}
