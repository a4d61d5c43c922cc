/* Latency against throughput, on logarithmic axes. */
#include <math.h>

#include "base/alloc.h"
#include "cli/plan_html_parts.h"

enum { WIDTH = 480, HEIGHT = 340, LEFT = 62, RIGHT = WIDTH - 16, TOP = 26, BOTTOM = HEIGHT - 42 };

struct axis {
    double least, most; /* values */
    double from, to;    /* where those are drawn */
};

struct chart {
    struct buffer *out;
    const char *latency; /* the field of a point */
    struct axis x, y;
};

/* A case of a point: the fields of its two estimates. The slow end of a range is also its scarce end. */
struct outcome {
    const char *throughput, *latency;
};

static const struct outcome LIKELY = {"likely", "likely"}, BOUND = {"bound", "bound"}, SLOW = {"low", "high"},
                            FAST = {"high", "low"};

struct spot {
    double x, y;
};

static struct spot values_of(const struct chart *c, const json_t *point, struct outcome o)
{
    return (struct spot){number_of(json_member(point, "tokens_per_s"), o.throughput),
                         number_of(json_member(point, c->latency), o.latency)};
}

static void widen(struct axis *a, double value)
{
    if (value > 0) {
        a->least = fmin(a->least, value / 1.25);
        a->most = fmax(a->most, value * 1.25);
    }
}

static void make_room(struct chart *c, const json_t *curve, struct outcome o)
{
    for (size_t i = 0; i < json_array_size(curve); i++) {
        const struct spot v = values_of(c, json_array_get(curve, i), o);
        widen(&c->x, v.x);
        widen(&c->y, v.y);
    }
}

static double position(const struct axis *a, double value)
{
    return a->from + (a->to - a->from) * log(fmax(value, a->least) / a->least) / log(a->most / a->least);
}

static struct spot spot_of(const struct chart *c, const json_t *point, struct outcome o)
{
    const struct spot v = values_of(c, point, o);
    return (struct spot){position(&c->x, v.x), position(&c->y, v.y)};
}

static void add_ticks(const struct chart *c, const struct axis *a, figure_form *form)
{
    static const double steps[] = {1, 2, 5};
    const size_t n_steps = a->most / a->least > 400 ? 1 : COUNT_OF(steps);
    for (int power = (int)floor(log10(a->least)); power <= log10(a->most); power++) {
        for (size_t i = 0; i < n_steps; i++) {
            const double value = steps[i] * pow(10, power), at = position(a, value);
            if (value < a->least || value > a->most)
                continue;
            if (a == &c->x)
                buffer_printf(c->out,
                              "<path class=\"grid\" d=\"M%.1f %dV%d\"/><text x=\"%.1f\" y=\"%d\" "
                              "text-anchor=\"middle\">",
                              at, TOP, BOTTOM, at, BOTTOM + 16);
            else
                buffer_printf(c->out,
                              "<path class=\"grid\" d=\"M%d %.1fH%d\"/><text x=\"%d\" y=\"%.1f\" "
                              "text-anchor=\"end\">",
                              LEFT, at, RIGHT, LEFT - 6, at + 4);
            buffer_printf(c->out, "%s</text>\n", form(value).text);
        }
    }
}

static void add_spot(const struct chart *c, char command, const json_t *point, struct outcome o)
{
    const struct spot s = spot_of(c, point, o);
    buffer_printf(c->out, "%c%.1f %.1f", command, s.x, s.y);
}

/* A piece between each point and the next. Its outline gives the range of a lone point some width. */
static void add_range(const struct chart *c, const json_t *curve)
{
    buffer_add_text(c->out, "<g class=\"range s0\">");
    for (size_t i = 0, n = json_array_size(curve); i < n; i++) {
        const json_t *point = json_array_get(curve, i), *next = json_array_get(curve, MIN(i + 1, n - 1));
        const struct outcome ends[] = {SLOW, FAST};
        for (size_t end = 0; end < COUNT_OF(ends); end++) {
            buffer_add_text(c->out, "<path d=\"");
            add_spot(c, 'M', point, LIKELY);
            add_spot(c, 'L', point, ends[end]);
            add_spot(c, 'L', next, ends[end]);
            add_spot(c, 'L', next, LIKELY);
            buffer_add_text(c->out, "Z\"/>");
        }
    }
    buffer_add_text(c->out, "</g>\n");
}

static void add_line(const struct chart *c, const json_t *curve, struct outcome o, int series)
{
    buffer_printf(c->out, "<g class=\"line %s s%d\"><path d=\"", o.latency, series);
    for (size_t i = 0; i < json_array_size(curve); i++)
        add_spot(c, i ? 'L' : 'M', json_array_get(curve, i), o);
    buffer_add_text(c->out, "\"/>");
    for (size_t i = 0; i < json_array_size(curve); i++) {
        const json_t *point = json_array_get(curve, i);
        const struct spot s = spot_of(c, point, o), v = values_of(c, point, o);
        buffer_printf(c->out,
                      "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\"><title>%s at once, %s: %s, %s tokens/s"
                      "</title></circle>",
                      s.x, s.y, as_count(number_of(point, "concurrency")).text, o.latency, as_time(v.y).text,
                      as_rate(v.x).text);
    }
    buffer_add_text(c->out, "</g>\n");
}

/* From the last point back, so that of those which crowd together the largest is named. */
static void add_concurrencies(const struct chart *c, const json_t *curve)
{
    struct spot named = {-WIDTH, -HEIGHT};
    for (size_t i = json_array_size(curve); i-- > 0;) {
        const json_t *point = json_array_get(curve, i);
        const struct spot s = spot_of(c, point, LIKELY);
        if (fabs(s.x - named.x) < 26 && fabs(s.y - named.y) < 14)
            continue;
        named = s;
        buffer_printf(c->out, "<text class=\"halo\" x=\"%.1f\" y=\"%.1f\" text-anchor=\"end\">%s</text>",
                      s.x - 4, s.y - 6, as_count(number_of(point, "concurrency")).text);
    }
}

static const json_t *curve_at(const json_t *plans, size_t index)
{
    return json_member(json_array_get(plans, index), "curve");
}

static void add_chart(struct buffer *out, const json_t *plans, const char *latency, const char *title,
                      double limit_s)
{
    struct chart c = {out, latency, {INFINITY, 0, LEFT, RIGHT}, {INFINITY, 0, BOTTOM, TOP}};
    const json_t *best = curve_at(plans, 0);
    for (size_t i = 0; i < json_array_size(plans); i++)
        make_room(&c, curve_at(plans, i), LIKELY);
    make_room(&c, best, SLOW);
    make_room(&c, best, FAST);
    make_room(&c, best, BOUND);
    if (c.x.most == 0 || c.y.most == 0)
        return;
    const bool shows_limit = limit_s > c.y.least / 10 && limit_s < c.y.most * 10;
    if (shows_limit)
        widen(&c.y, limit_s);

    buffer_printf(
        out,
        "<svg class=\"curves\" viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s against throughput\">"
        "<text class=\"title\" x=\"%d\" y=\"15\">%s</text>"
        "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">output tokens a second</text>\n",
        WIDTH, HEIGHT, title, LEFT, title, (LEFT + RIGHT) / 2, HEIGHT - 6);
    add_ticks(&c, &c.x, as_rate);
    add_ticks(&c, &c.y, as_time);
    buffer_printf(out, "<path class=\"frame\" d=\"M%d %dV%dH%d\"/>", LEFT, TOP, BOTTOM, RIGHT);
    add_range(&c, best);
    if (shows_limit) {
        const double y = position(&c.y, limit_s);
        buffer_printf(out,
                      "<path class=\"limit\" d=\"M%d %.1fH%d\"/><text class=\"halo\" x=\"%d\" y=\"%.1f\" "
                      "text-anchor=\"end\">limit %s</text>",
                      LEFT, y, RIGHT, RIGHT, y - 4, as_time(limit_s).text);
    }
    add_line(&c, best, BOUND, 0);
    for (size_t i = json_array_size(plans); i-- > 0;)
        add_line(&c, curve_at(plans, i), LIKELY, (int)i);
    add_concurrencies(&c, best);
    buffer_add_text(out, "</svg>\n");
}

static void start_key(struct buffer *out, const char *kind, size_t series)
{
    buffer_printf(out,
                  "<li><svg class=\"key\" aria-hidden=\"true\"><g class=\"%s s%zu\"><path d=\"M2 6H26\"/></g>"
                  "</svg>",
                  kind, series);
}

void html_add_curves(struct buffer *out, const json_t *plans, const json_t *workload)
{
    buffer_add_text(out, "<figure><div class=\"pair\">\n");
    add_chart(out, plans, "tpot_s", "Time a token", number_of(workload, "tpot_s"));
    add_chart(out, plans, "ttft_s", "Time to first token", number_of(workload, "ttft_s"));
    buffer_add_text(out, "</div><ul class=\"legend\">");
    for (size_t i = 0; i < json_array_size(plans); i++) {
        start_key(out, "line likely", i);
        html_add_plan_name(out, json_array_get(plans, i));
        buffer_add_text(out, "</li>");
        if (i > 0)
            continue;
        start_key(out, "range", 0);
        buffer_add_text(out, "its likely range</li>");
        start_key(out, "line bound", 0);
        buffer_add_text(out, "its bound</li>");
    }
    buffer_add_text(out,
                    "</ul><figcaption>Each point is a number of sequences at once. Down and to the right is "
                    "better, and both axes are logarithmic.</figcaption></figure>\n");
}
