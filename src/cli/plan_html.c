#include "cli/plan_html.h"

#include <string.h>

#include "base/alloc.h"
#include "cli/plan_html_parts.h"

enum { MOST_ROWS = 24, MOST_MEMORY_CHARTS = 6 };

static const char head[] = "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
                           "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                           "<meta http-equiv=\"Content-Security-Policy\" "
                           "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n";

static const unsigned char style[] = {
#include "plan_html.inc"
};

static const struct estimate {
    const char *key, *title;
    figure_form *form;
} estimates[] = {{"ttft_s", "Time to first token", as_time},
                 {"tpot_s", "Time a token", as_time},
                 {"tokens_per_s", "Output tokens a second", as_rate}};

static bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_member(object, key));
}

/* Adds nothing for an empty text. */
static void add_element(struct buffer *out, const char *opening, const char *text, const char *closing)
{
    if (!*text)
        return;
    buffer_add_text(out, opening);
    html_add_text(out, text);
    buffer_add_text(out, closing);
}

/* A plan is a layout, or a pair of pools. */
static bool is_pair(const json_t *plan)
{
    return json_member(plan, "prefill") != NULL;
}

static const json_t *decoding_layout(const json_t *plan)
{
    return is_pair(plan) ? json_member(plan, "decode") : plan;
}

static enum standing { DOES_NOT_FIT, TOO_SLOW, MEETS_LIMITS } standing_of(const json_t *plan)
{
    const bool fits = is_set(decoding_layout(plan), "fits") &&
                      (!is_pair(plan) || is_set(json_member(plan, "prefill"), "fits"));
    return !fits ? DOES_NOT_FIT : is_set(plan, "meets_limits") ? MEETS_LIMITS : TOO_SLOW;
}

static double throughput_of(const json_t *plan)
{
    return number_of(json_member(plan, "tokens_per_s"), "likely");
}

/* A new list of the layouts and the pools, best first. Each kind keeps its own order. */
static json_t *rank_plans(const json_t *report)
{
    const json_t *layouts = json_member(report, "layouts"), *pools = json_member(report, "pools");
    json_t *plans = json_array();
    for (size_t l = 0, p = 0; l < json_array_size(layouts) || p < json_array_size(pools);) {
        const json_t *layout = json_array_get(layouts, l), *pair = json_array_get(pools, p);
        const int lead = (int)standing_of(pair) - (int)standing_of(layout);
        const bool pair_wins =
            !layout || lead > 0 ||
            (lead == 0 && standing_of(pair) == MEETS_LIMITS && throughput_of(pair) > throughput_of(layout));
        json_array_append(plans, pair_wins ? json_array_get(pools, p++) : json_array_get(layouts, l++));
    }
    return plans;
}

/* Each word is a box, or a line could end between the dashes of a flag. */
static void add_command(struct buffer *out, const json_t *layout)
{
    char *command = xstrdup(text_of(layout, "command"));
    if (*command) {
        buffer_add_text(out, "<pre>");
        for (char *rest = command; rest;) {
            add_element(out, "<span>", strsep(&rest, " "), "</span>");
            buffer_add_text(out, rest ? " " : "</pre>\n");
        }
    }
    free(command);
}

static void add_commands(struct buffer *out, const json_t *plan)
{
    add_command(out, plan);
    add_command(out, json_member(plan, "prefill"));
    add_command(out, json_member(plan, "decode"));
}

static void add_title(struct buffer *out, const json_t *report)
{
    const double n_devices = number_of(json_member(report, "workload"), "devices");
    html_add_text(out, text_of(json_member(report, "model"), "name"));
    buffer_add_text(out, " on ");
    if (n_devices > 1)
        buffer_printf(out, "%s × ", as_count(n_devices).text);
    html_add_text(out, text_of(json_member(report, "hardware"), "name"));
}

static void add_question(struct buffer *out, const json_t *report)
{
    const json_t *w = json_member(report, "workload"), *hardware = json_member(report, "hardware");
    buffer_printf(out, "<p class=\"muted\">%s sequence%s of %s tokens: a prompt of %s, and a reply of %s.",
                  as_count(number_of(w, "concurrency")).text, number_of(w, "concurrency") == 1 ? "" : "s",
                  as_count(number_of(w, "context")).text, as_count(number_of(w, "prompt")).text,
                  as_count(number_of(w, "generate")).text);
    for (size_t i = 0; i < COUNT_OF(estimates); i++)
        if (number_of(w, estimates[i].key) > 0)
            buffer_printf(out, " %s at most %s.", estimates[i].title,
                          as_time(number_of(w, estimates[i].key)).text);
    buffer_printf(out, " All figures are predictions%s.</p>\n",
                  is_set(hardware, "calibrated") ? ", calibrated by a profile" : "");
    if (json_is_false(json_member(hardware, "runs_cairn")))
        buffer_add_text(out,
                        "<p class=\"notice\">Cairn does not run on this device. The plan is for comparison "
                        "only, and has no commands.</p>\n");
}

static void add_range(struct buffer *out, const json_t *estimate, figure_form *form)
{
    buffer_printf(out, "<small>%s to %s</small>", form(number_of(estimate, "low")).text,
                  form(number_of(estimate, "high")).text);
}

static void add_cards(struct buffer *out, const json_t *plan)
{
    buffer_add_text(out, "<div class=\"cards\">");
    for (const struct estimate *e = estimates; e < estimates + COUNT_OF(estimates); e++) {
        const json_t *value = json_member(plan, e->key);
        if (!value)
            continue;
        buffer_printf(out, "<div>%s<b>%s</b>", e->title, e->form(number_of(value, "likely")).text);
        add_range(out, value, e->form);
        buffer_printf(out, "<small>bound: %s</small>", e->form(number_of(value, "bound")).text);
        add_element(out, "<small>limited by ", text_of(value, "limit"), "</small>");
        buffer_add_text(out, "</div>\n");
    }
    const json_t *layout = decoding_layout(plan);
    buffer_printf(out,
                  "<div>Peak memory of a %srank<b>%s</b><small>budget: %s</small><small>weights: %s</small>"
                  "<small>all the cache: %s tokens</small></div></div>\n",
                  is_pair(plan) ? "decode " : "", as_bytes(number_of(layout, "peak_memory_bytes")).text,
                  as_bytes(number_of(layout, "memory_limit_bytes")).text,
                  as_bytes(number_of(layout, "weight_bytes_per_device")).text,
                  as_count(number_of(layout, "cache_tokens")).text);
}

static void add_verdict(struct buffer *out, const json_t *best)
{
    static const char *const verdicts[] = {
        [DOES_NOT_FIT] = "<b class=\"bad\">Nothing fits.</b> The nearest is ",
        [TOO_SLOW] = "<b class=\"bad\">It fits, but nothing meets the limits.</b> The best is ",
        [MEETS_LIMITS] = "<b class=\"good\">It fits.</b> The best is ",
    };
    if (!best) {
        buffer_add_text(out,
                        "<p class=\"verdict\"><b class=\"bad\">No layout has this many ranks.</b></p>\n");
        return;
    }
    buffer_printf(out, "<p class=\"verdict\">%s", verdicts[standing_of(best)]);
    html_add_plan_name(out, best);
    if (number_of(best, "missing_bytes") > 0)
        buffer_printf(out, ", whose fullest rank lacks %s", as_bytes(number_of(best, "missing_bytes")).text);
    buffer_add_text(out, ".</p>\n");
    if (standing_of(best) != DOES_NOT_FIT)
        add_cards(out, best);
    add_commands(out, best);
}

static void add_remedies(struct buffer *out, const json_t *remedies)
{
    if (!json_array_size(remedies))
        return;
    buffer_add_text(out, "<h2>What would do</h2>\n<ul class=\"remedies\">\n");
    for (size_t i = 0; i < json_array_size(remedies); i++) {
        const json_t *remedy = json_array_get(remedies, i);
        buffer_add_text(out, "<li>");
        html_add_text(out, text_of(remedy, "text"));
        add_element(out, "<small>Plan with <code>", text_of(remedy, "flags"), "</code></small>");
        add_commands(out, json_member(remedy, "layout"));
        buffer_add_text(out, "</li>\n");
    }
    buffer_add_text(out, "</ul>\n");
}

static void add_sentences(struct buffer *out, const char *title, const json_t *sentences)
{
    if (!json_array_size(sentences))
        return;
    buffer_printf(out, "<h2>%s</h2>\n<ul>\n", title);
    for (size_t i = 0; i < json_array_size(sentences); i++)
        if (json_is_string(json_array_get(sentences, i)))
            add_element(out, "<li>", json_string_value(json_array_get(sentences, i)), "</li>\n");
    buffer_add_text(out, "</ul>\n");
}

static void add_row(struct buffer *out, const json_t *plan, size_t index)
{
    static const char *const standings[] = {[DOES_NOT_FIT] = "<span class=\"bad\">no</span>",
                                            [TOO_SLOW] = "<span class=\"bad\">too slow</span>",
                                            [MEETS_LIMITS] = "<span class=\"good\">yes</span>"};
    const json_t *layout = decoding_layout(plan);
    buffer_printf(out, "<tbody><tr><td class=\"muted\">%zu</td><td class=\"left\">", index + 1);
    html_add_plan_name(out, plan);
    if (number_of(plan, "handover_s") > 0)
        buffer_printf(out, "<small>a handover takes %s</small>", as_time(number_of(plan, "handover_s")).text);
    buffer_printf(out, "</td><td>%s</td><td>%s</td><td>%s</td>", standings[standing_of(plan)],
                  as_bytes(number_of(layout, "weight_bytes_per_device")).text,
                  as_count(number_of(layout, "cache_tokens")).text);
    for (const struct estimate *e = estimates; e < estimates + COUNT_OF(estimates); e++) {
        const json_t *value = json_member(plan, e->key);
        buffer_printf(out, "<td>%s", value ? e->form(number_of(value, "likely")).text : "–");
        if (value)
            add_range(out, value, e->form);
        buffer_add_text(out, "</td>");
    }
    buffer_add_text(out, "</tr>\n<tr><td></td><td class=\"left\" colspan=\"7\">");
    add_element(out, "<small>", text_of(plan, "why"), "</small>");
    add_commands(out, plan);
    buffer_add_text(out, "</td></tr></tbody>\n");
}

static void add_table(struct buffer *out, const char *title, const char *remark, const json_t *plans)
{
    const size_t n = json_array_size(plans);
    if (!n)
        return;
    buffer_printf(
        out,
        "<h2>%s</h2>\n<p class=\"muted\">%s</p>\n<div class=\"wide\"><table class=\"plans\"><thead><tr>"
        "<td></td><th class=\"left\">Layout</th><th>Fits</th><th>Weights a device</th><th>Cache, tokens</th>",
        title, remark);
    for (size_t i = 0; i < COUNT_OF(estimates); i++)
        buffer_printf(out, "<th>%s</th>", estimates[i].title);
    buffer_add_text(out, "</tr></thead>\n");
    for (size_t i = 0; i < MIN(n, MOST_ROWS); i++)
        add_row(out, json_array_get(plans, i), i);
    buffer_add_text(out, "</table></div>\n");
    if (n > MOST_ROWS)
        buffer_printf(out, "<small><code>--json</code> has all %zu.</small>\n", n);
}

static void add_memories(struct buffer *out, const json_t *plans, double device_bytes)
{
    if (json_array_size(plans))
        buffer_add_text(out, "<h2>Memory of each rank</h2>\n");
    for (size_t i = 0; i < MIN(json_array_size(plans), MOST_MEMORY_CHARTS); i++) {
        const json_t *plan = json_array_get(plans, i);
        buffer_printf(out, "<details%s><summary>", i < 2 ? " open" : "");
        html_add_plan_name(out, plan);
        buffer_add_text(out, "</summary>\n");
        if (is_pair(plan)) {
            buffer_add_text(out, "<h3>Prefill</h3>\n");
            html_add_memory(out, json_member(plan, "prefill"), device_bytes);
            buffer_add_text(out, "<h3>Decode</h3>\n");
        }
        html_add_memory(out, decoding_layout(plan), device_bytes);
        buffer_add_text(out, "</details>\n");
    }
}

static void add_curves(struct buffer *out, const json_t *plans, const json_t *workload)
{
    json_t *shown = json_array();
    for (size_t i = 0; i < json_array_size(plans) && json_array_size(shown) < CHART_SERIES; i++)
        if (json_array_size(json_member(json_array_get(plans, i), "curve")))
            json_array_append(shown, json_array_get(plans, i));
    if (json_array_size(shown)) {
        buffer_add_text(out, "<h2>Latency against throughput</h2>\n");
        html_add_curves(out, shown, workload);
    }
    json_decref(shown);
}

static void add_part(struct buffer *out, const char *name, const json_t *part)
{
    buffer_add_text(out, "<tr><td class=\"left\">");
    html_add_name(out, name);
    buffer_printf(out, "</td><td>%s</td><td>%s</td></tr>\n", as_count(number_of(part, "parameters")).text,
                  as_bytes(number_of(part, "bytes")).text);
}

static void add_model(struct buffer *out, const json_t *model)
{
    const double state_bytes = number_of(model, "state_bytes_per_sequence");
    buffer_printf(out, "<h2>The model</h2>\n<p>%s layers, for up to %s tokens. A token takes %s of cache",
                  as_count(number_of(model, "layers")).text,
                  as_count(number_of(model, "context_tokens")).text,
                  as_bytes(number_of(model, "cache_bytes_per_token")).text);
    if (state_bytes > 0)
        buffer_printf(out, ", and a sequence %s of state", as_bytes(state_bytes).text);
    buffer_add_text(
        out, ".</p>\n<div class=\"wide\"><table class=\"narrow\"><thead><tr><th class=\"left\">Part</th>"
             "<th>Parameters</th><th>As published</th></tr></thead><tbody>\n");
    const json_t *parts = json_member(model, "parts");
    for (size_t i = 0; i < json_array_size(parts); i++)
        add_part(out, text_of(json_array_get(parts, i), "name"), json_array_get(parts, i));
    buffer_add_text(out, "</tbody><tbody>\n");
    static const char *const sums[] = {"total", "active_per_token"};
    for (size_t i = 0; i < COUNT_OF(sums); i++)
        if (json_member(model, sums[i]))
            add_part(out, sums[i], json_member(model, sums[i]));
    buffer_add_text(out, "</tbody></table></div>\n");
}

void plan_html(const json_t *report, struct buffer *out)
{
    json_t *plans = rank_plans(report);
    buffer_printf(out, "%s<style>\n%.*s</style>\n<title>Plan: ", head, (int)sizeof style,
                  (const char *)style);
    add_title(out, report);
    buffer_add_text(out, "</title></head>\n<body><main>\n<h1>");
    add_title(out, report);
    buffer_add_text(out, "</h1>\n");
    add_question(out, report);
    add_verdict(out, json_array_get(plans, 0));
    add_remedies(out, json_member(report, "remedies"));
    add_sentences(out, "Advice", json_member(report, "advice"));
    add_curves(out, plans, json_member(report, "workload"));
    add_memories(out, plans, number_of(json_member(report, "hardware"), "memory_bytes"));
    add_table(out, "Layouts", "Best first. Under each likely figure is its range.",
              json_member(report, "layouts"));
    add_table(out, "Prefill and decode pools", "Best first. The weights and the cache are the decode pool's.",
              json_member(report, "pools"));
    add_model(out, json_member(report, "model"));
    add_sentences(out, "What the figures rest on", json_member(report, "notes"));
    buffer_add_text(out, "</main></body></html>\n");
    json_decref(plans);
}
