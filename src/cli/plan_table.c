#include "cli/plan_table.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/units.h"
#include "cli/report_fields.h"

static struct size_text size(const json_t *object, const char *key)
{
    return format_bytes((uint64_t)number_of(object, key));
}

static struct size_text format_count(double count)
{
    static const char *const units[] = {"", " k", " M", " G", " T", " P"};
    size_t unit = 0;
    for (; count >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        count /= 1000;
    struct size_text out;
    snprintf(out.text, sizeof out.text, "%.3g%s", count, units[unit]);
    return out;
}

static struct size_text format_seconds(double time_s)
{
    struct size_text out;
    if (time_s >= 3600)
        snprintf(out.text, sizeof out.text, "%.1f h", time_s / 3600);
    else if (time_s >= 999.5)
        snprintf(out.text, sizeof out.text, "%.0f s", time_s);
    else
        snprintf(out.text, sizeof out.text, "%.3g %s", time_s < 0.9995 ? 1e3 * time_s : time_s,
                 time_s < 0.9995 ? "ms" : "s");
    return out;
}

static double likely(const json_t *object, const char *key)
{
    return number_of(json_object_get(object, key), "likely");
}

static void print_question(const json_t *report)
{
    const json_t *model = json_object_get(report, "model");
    const json_t *total = json_object_get(model, "total");
    const json_t *hardware = json_object_get(report, "hardware");
    const json_t *load = json_object_get(report, "workload");
    printf("model     %s: %s parameters in %s; %s of cache a token, %s of state a sequence\n",
           text_of(model, "name"), format_count(number_of(total, "parameters")).text,
           size(total, "bytes").text, size(model, "cache_bytes_per_token").text,
           size(model, "state_bytes_per_sequence").text);
    printf("hardware  %.0f x %s (%s), %s\n", number_of(load, "devices"), text_of(hardware, "name"),
           text_of(hardware, "title"), size(hardware, "memory_bytes").text);
    printf("workload  %.0f at once, of %.0f tokens: %.0f cached, %.0f of prompt, %.0f generated",
           number_of(load, "concurrency"), number_of(load, "context"),
           number_of(load, "context") - number_of(load, "prompt") - number_of(load, "generate"),
           number_of(load, "prompt"), number_of(load, "generate"));
    if (number_of(load, "ttft_s") > 0)
        printf("; first token in %s", format_seconds(number_of(load, "ttft_s")).text);
    if (number_of(load, "tpot_s") > 0)
        printf("; %s a token", format_seconds(number_of(load, "tpot_s")).text);
    putchar('\n');
}

static void print_row(const json_t *l)
{
    printf("%4.0f %4.0f %4.0f %4.0f %4.0f %9s %9s", number_of(l, "tp"), number_of(l, "pp"),
           number_of(l, "dp"), number_of(l, "ep"), number_of(l, "cp"),
           size(l, "weight_bytes_per_device").text, format_count(number_of(l, "cache_tokens")).text);
    if (json_object_get(l, "tpot_s"))
        printf(" %12s %9s %9s", format_seconds(likely(l, "ttft_s")).text,
               format_seconds(likely(l, "tpot_s")).text, format_count(likely(l, "tokens_per_s")).text);
    else
        printf(" %12s %9s %9s", "-", "-", "-");
    if (*text_of(l, "why"))
        printf("  does not fit: %s\n", text_of(l, "why"));
    else
        puts(json_is_true(json_object_get(l, "meets_limits")) ? "  fits" : "  fits, but is too slow");
}

static void print_times(const json_t *object)
{
    static const struct {
        const char *label, *key;
        struct size_text (*format)(double);
    } lines[] = {{"first token", "ttft_s", format_seconds},
                 {"a token", "tpot_s", format_seconds},
                 {"tokens/s", "tokens_per_s", format_count}};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        const json_t *e = json_object_get(object, lines[i].key);
        if (e)
            printf("  %-12s likely %s (%s to %s), at best %s; limited by %s\n", lines[i].label,
                   lines[i].format(number_of(e, "likely")).text, lines[i].format(number_of(e, "low")).text,
                   lines[i].format(number_of(e, "high")).text, lines[i].format(number_of(e, "bound")).text,
                   text_of(e, "limit"));
    }
}

static void print_memory(const json_t *l)
{
    const json_t *list = json_object_get(l, "memory");
    const json_t *fullest = json_array_get(list, 0);
    for (size_t i = 1; i < json_array_size(list); i++)
        if (sum_of(json_array_get(list, i), "parts") > sum_of(fullest, "parts"))
            fullest = json_array_get(list, i);
    json_t *parts = json_object_get(fullest, "parts");
    printf("  rank %-7.0f %s of %s:", number_of(fullest, "first_rank"),
           format_bytes((uint64_t)sum_of(fullest, "parts")).text, size(l, "memory_limit_bytes").text);
    const char *separator = " ";
    for (void *at = json_object_iter(parts); at; at = json_object_iter_next(parts, at)) {
        if (number_of(parts, json_object_iter_key(at)) > 0) {
            printf("%s%s %s", separator, json_object_iter_key(at),
                   size(parts, json_object_iter_key(at)).text);
            separator = ", ";
        }
    }
    putchar('\n');
    const json_t *server = json_object_get(l, "server");
    if (server)
        printf("  %-12s a context of %.0f, %.0f tokens of cache, %.0f sequence%s, %.0f snapshots\n"
               "  %-12s %s under this workload, and %s once the caches are full\n",
               "server", number_of(server, "context_tokens"), number_of(server, "cache_tokens"),
               number_of(server, "sequences"), number_of(server, "sequences") == 1 ? "" : "s",
               number_of(server, "snapshots"), "peak memory", size(l, "peak_memory_bytes").text,
               size(server, "peak_memory_bytes").text);
}

static void print_command(const json_t *l)
{
    if (*text_of(l, "command"))
        printf("\n  %s\n", text_of(l, "command"));
}

static void print_pools(const json_t *pools)
{
    const json_t *prefill = json_object_get(pools, "prefill");
    const json_t *decode = json_object_get(pools, "decode");
    printf("\nIn pools%s: %.0f devices prefill (%s), and %.0f decode (%s)\n",
           json_is_true(json_object_get(pools, "meets_limits")) ? "" : ", too slowly",
           number_of(prefill, "devices"), text_of(prefill, "flags"), number_of(decode, "devices"),
           text_of(decode, "flags"));
    print_times(pools);
    print_command(prefill);
    print_command(decode);
}

static void print_remedies(const json_t *list)
{
    puts(json_array_size(list) ? "\nEach of these would work:"
                               : "\nNo single change that was tried would work.");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *remedy = json_array_get(list, i);
        printf("  %s: %s, as %s\n", text_of(remedy, "flags"), text_of(remedy, "text"),
               text_of(json_object_get(remedy, "layout"), "flags"));
    }
}

static void print_sentences(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        printf("%s%s\n", i ? "" : "\n", json_string_value(json_array_get(list, i)));
}

void plan_print(const json_t *report, int n_rows)
{
    const json_t *layouts = json_object_get(report, "layouts");
    const json_t *best = json_array_get(layouts, 0);
    const size_t n_shown = MIN((size_t)n_rows, json_array_size(layouts));
    const bool works = json_is_true(json_object_get(best, "meets_limits"));
    print_question(report);
    printf("\n%4s %4s %4s %4s %4s %9s %9s %12s %9s %9s\n", "tp", "pp", "dp", "ep", "cp", "weights", "cache",
           "first token", "a token", "tokens/s");
    for (size_t i = 0; i < n_shown; i++)
        print_row(json_array_get(layouts, i));
    if (n_shown < json_array_size(layouts))
        printf("and %zu more, which --top shows\n", json_array_size(layouts) - n_shown);
    printf("\n%s: %s\n",
           works                   ? "Best"
           : *text_of(best, "why") ? "Nothing fits. The nearest"
                                   : "Nothing meets the limits. The nearest",
           text_of(best, "flags"));
    print_times(best);
    print_memory(best);
    print_command(best);
    const json_t *pools = json_array_get(json_object_get(report, "pools"), 0);
    if (pools)
        print_pools(pools);
    if (!works)
        print_remedies(json_object_get(report, "remedies"));
    print_sentences(json_object_get(report, "advice"));
    print_sentences(json_object_get(report, "notes"));
}
