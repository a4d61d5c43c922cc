/* The rules of ASCEND_STANDIN_FAIL. */
#include "core.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct rule {
    const char *name, *armed_by;
    enum moment moment;
    long first, last, seen;
    int device, code;
};

static char *text; /* which the rules point into */
static struct rule rules[16];
static size_t n_rules;

static bool number_option(const char *option, const char *key, long *value)
{
    size_t n = strlen(key);
    if (strncmp(option, key, n) != 0)
        return false;
    char *end;
    *value = strtol(option + n, &end, 10);
    return end != option + n && !*end;
}

static void parse_option(struct rule *rule, const char *option)
{
    long value;
    if (strcmp(option, "fault") == 0) {
        rule->moment = AT_RUN;
    } else if (strcmp(option, "hang") == 0) {
        rule->moment = AT_RUN;
        rule->code = FAULT_HANG;
    } else if (strncmp(option, "if=", 3) == 0) {
        rule->armed_by = option + 3;
    } else if (number_option(option, "nth=", &value)) {
        rule->first = rule->last = value;
    } else if (number_option(option, "from=", &value)) {
        rule->first = value;
    } else if (number_option(option, "device=", &value)) {
        rule->device = (int)value;
    } else if (number_option(option, "code=", &value)) {
        rule->code = (int)value;
    } else {
        standin_die(
            "ASCEND_STANDIN_FAIL has the option \"%s\"; the options are nth=N, from=N, device=N, code=N, "
            "if=PATH, fault and hang",
            option);
    }
}

static int usual_code(const struct rule *rule)
{
    bool is_hccl = strncmp(rule->name, "Hccl", 4) == 0;
    if (rule->moment == AT_RUN)
        return is_hccl ? RT_AICPU_EXCEPTION : RT_AICORE_EXCEPTION;
    if (is_hccl)
        return HCCL_INTERNAL;
    if (strncmp(rule->name, "aclrtMalloc", 11) == 0)
        return RT_OUT_OF_MEMORY;
    return strncmp(rule->name, "aclnn", 5) == 0 || strncmp(rule->name, "aclSet", 6) == 0 ? ERR_INNER
                                                                                         : ACL_RT_FAILURE;
}

void faults_load(const char *all)
{
    free(text);
    char *rest = text = strdup(all);
    n_rules = 0;
    while (rest && *rest) {
        if (n_rules == COUNT(rules))
            standin_die("ASCEND_STANDIN_FAIL may hold %zu rules at most", COUNT(rules));
        char *options = strsep(&rest, ",");
        struct rule *rule = &rules[n_rules++];
        *rule = (struct rule){.name = strsep(&options, ":"), .first = 1, .last = INT64_MAX, .device = -1};
        while (options)
            parse_option(rule, strsep(&options, ":"));
        if (!rule->code)
            rule->code = usual_code(rule);
    }
}

int fault_due(const char *name, const char *suffix, enum moment moment, int device)
{
    int code = 0;
    for (struct rule *rule = rules; rule < rules + n_rules; rule++) {
        size_t n = strlen(name);
        if (rule->moment != moment || strncmp(rule->name, name, n) != 0 ||
            strcmp(rule->name + n, suffix) != 0)
            continue;
        if ((rule->device >= 0 && rule->device != device) ||
            (rule->armed_by && access(rule->armed_by, F_OK) != 0))
            continue;
        rule->seen++;
        if (rule->seen >= rule->first && rule->seen <= rule->last)
            code = rule->code;
    }
    return code;
}
