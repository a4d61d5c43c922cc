/* What the environment chooses. */
#include "core.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const struct {
    const char *soc;
    enum chip chip;
    double memory_mib;
} chips[] = {
    {"Ascend910B2", CHIP_A2, 64 * 1024},
    {"Ascend910_9382", CHIP_A3, 64 * 1024},
    {"Ascend950DT_9582", CHIP_950, 91.75 * 1024}, /* what the runtime reports of its 96 GiB */
};

static struct settings current;

void standin_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("Ascend stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(70);
}

void *standin_alloc(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory)
        standin_die("the host has no room for %zu bytes", bytes);
    return memory;
}

double standin_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static const char *text_of(const char *variable, const char *otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? text : otherwise;
}

double setting_number(const char *variable, double otherwise)
{
    const char *text = text_of(variable, NULL);
    if (!text)
        return otherwise;
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value >= 0 && value < 1e12))
        standin_die("%s is \"%s\"; it must be a number, 0 or more", variable, text);
    return value;
}

static void load_version(void)
{
    snprintf(current.cann, sizeof current.cann, "%s", text_of("ASCEND_STANDIN_CANN", "9.2.0"));
    char *end;
    current.cann_major = (int)strtol(current.cann, &end, 10);
    if (*end != '.')
        standin_die("ASCEND_STANDIN_CANN is \"%s\"; it must look like 9.2.0", current.cann);
    current.cann_minor = (int)strtol(end + 1, NULL, 10);
}

void settings_load(void)
{
    const char *soc = text_of("ASCEND_STANDIN_SOC", chips[1].soc);
    size_t i = 0;
    while (strcmp(soc, chips[i].soc) != 0)
        if (++i == COUNT(chips))
            standin_die("ASCEND_STANDIN_SOC is \"%s\"; it must be %s, %s or %s", soc, chips[0].soc,
                        chips[1].soc, chips[2].soc);
    current.soc = chips[i].soc;
    current.chip = chips[i].chip;
    current.device_bytes =
        (size_t)(setting_number("ASCEND_STANDIN_MEMORY_MIB", chips[i].memory_mib) * 1048576);
    double n_devices = setting_number("ASCEND_STANDIN_DEVICES", 16);
    if (n_devices > MAX_DEVICES)
        standin_die("ASCEND_STANDIN_DEVICES may be %d at most", MAX_DEVICES);
    current.n_devices = (int)n_devices;
    load_version();
    snprintf(current.counts, sizeof current.counts, "%s", text_of("ASCEND_STANDIN_COUNTS", ""));
    snprintf(current.skewed, sizeof current.skewed, "%s", text_of("ASCEND_STANDIN_SKEW", ""));
    current.skew = (float)setting_number("ASCEND_STANDIN_SKEW_FACTOR", 1.125);
    faults_load(text_of("ASCEND_STANDIN_FAIL", ""));
}

const struct settings *settings(void)
{
    if (!current.soc)
        settings_load();
    return &current;
}

enum chip standin_chip(void)
{
    return settings()->chip;
}

bool standin_cann_at_least(int major, int minor)
{
    const struct settings *s = settings();
    return s->cann_major != major ? s->cann_major > major : s->cann_minor >= minor;
}
