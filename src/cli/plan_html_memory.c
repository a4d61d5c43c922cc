/* Memory as stacked bars. Across, the chart is in percentages, so it fits any width and its text keeps its
 * size. */
#include <math.h>

#include "base/alloc.h"
#include "cli/plan_html_parts.h"

enum { MOST_BARS = 32, COLOURS = 9, TOP = 22, BOTTOM = 22, LETTER_WIDTH = 7 };

/* Consecutive sets of equal ranks, shown by the fullest of them. */
struct bar {
    const json_t *first, *last, *fullest;
    double n_ranks;
};

static double set_bytes(const json_t *set)
{
    return sum_of(set, "parts");
}

static struct bar bar_of(const json_t *sets, size_t start, size_t end)
{
    struct bar bar = {json_array_get(sets, start), json_array_get(sets, end - 1), json_array_get(sets, start),
                      0};
    for (size_t i = start; i < end; i++) {
        const json_t *set = json_array_get(sets, i);
        bar.n_ranks += number_of(set, "ranks");
        if (set_bytes(set) > set_bytes(bar.fullest))
            bar.fullest = set;
    }
    return bar;
}

static void add_label(struct buffer *out, const struct bar *bar, bool has_stages)
{
    const double stage = number_of(bar->first, "stage"), last_stage = number_of(bar->last, "stage");
    if (stage < last_stage) {
        buffer_printf(out, "stages %.0f–%.0f: %s ranks", stage, last_stage, as_count(bar->n_ranks).text);
        return;
    }
    if (has_stages)
        buffer_printf(out, "stage %.0f: ", stage);
    buffer_printf(out, "rank %.0f", number_of(bar->fullest, "first_rank"));
    if (bar->n_ranks > 1)
        buffer_printf(out, " + %s more", as_count(bar->n_ranks - 1).text);
}

static void add_segments(struct buffer *out, const json_t *set, double scale_bytes, int y, int height)
{
    json_t *parts = json_member(set, "parts");
    double x = 0;
    int colour = 0;
    for (void *at = json_object_iter(parts); at; at = json_object_iter_next(parts, at), colour++) {
        const double size_bytes = json_number_value(json_object_iter_value(at));
        const double width = 100 * size_bytes / scale_bytes;
        if (width <= 0)
            continue;
        buffer_printf(out,
                      "<rect class=\"part c%d\" x=\"%.3f%%\" width=\"%.3f%%\" y=\"%d\" height=\"%d\"><title>",
                      colour % COLOURS, x, width, y, height);
        html_add_name(out, json_object_iter_key(at));
        buffer_printf(out, ": %s</title></rect>", as_bytes(size_bytes).text);
        x += width;
    }
}

/* Its label lies at `text_y`, on the side that has more room. */
static void add_mark(struct buffer *out, const char *kind, double size_bytes, double scale_bytes, int end_y,
                     int text_y)
{
    const double x = 100 * size_bytes / scale_bytes;
    buffer_printf(out, "<line class=\"gap\" x1=\"%.3f%%\" x2=\"%.3f%%\" y1=\"%d\" y2=\"%d\"/>", x, x, TOP,
                  end_y);
    buffer_printf(out,
                  "<line class=\"%s\" x1=\"%.3f%%\" x2=\"%.3f%%\" y1=\"%d\" y2=\"%d\"/>"
                  "<text x=\"%.3f%%\" y=\"%d\" text-anchor=\"%s\">%s %s</text>\n",
                  kind, x, x, TOP - 5, end_y, x, text_y, x > 50 ? "end" : "start", kind,
                  as_bytes(size_bytes).text);
}

static void add_legend(struct buffer *out, const json_t *set)
{
    buffer_add_text(out, "<ul class=\"legend\">");
    json_t *parts = json_member(set, "parts");
    int colour = 0;
    for (void *at = json_object_iter(parts); at; at = json_object_iter_next(parts, at), colour++) {
        buffer_printf(out,
                      "<li><svg class=\"swatch\" aria-hidden=\"true\"><rect class=\"c%d\" width=\"100%%\" "
                      "height=\"100%%\"/></svg>",
                      colour % COLOURS);
        html_add_name(out, json_object_iter_key(at));
        buffer_printf(out, " <b>%s</b></li>", as_bytes(json_number_value(json_object_iter_value(at))).text);
    }
    buffer_add_text(out, "</ul>\n");
}

void html_add_memory(struct buffer *out, const json_t *layout, double device_bytes)
{
    const json_t *sets = json_member(layout, "memory");
    const size_t n_sets = json_array_size(sets);
    if (!n_sets)
        return;
    const json_t *fullest = bar_of(sets, 0, n_sets).fullest;
    const double most_bytes = fmax(set_bytes(fullest), 1),
                 limit_bytes = number_of(layout, "memory_limit_bytes");
    /* A mark far beyond the bars would shrink them to nothing. */
    const bool shows_limit = limit_bytes > 0 && limit_bytes < 10 * most_bytes;
    const bool shows_device = shows_limit && device_bytes > limit_bytes && device_bytes < 1.5 * limit_bytes;
    const double scale_bytes = fmax(most_bytes, shows_device ? device_bytes : shows_limit ? limit_bytes : 0);
    const size_t sets_per_bar = CEIL_DIV(n_sets, MOST_BARS);
    const int n_bars = (int)CEIL_DIV(n_sets, sets_per_bar), pitch = n_bars > 8 ? 17 : 28;
    const int end_y = TOP + n_bars * pitch;

    struct bar bars[MOST_BARS];
    struct buffer labels[MOST_BARS] = {0};
    size_t longest = 0;
    for (int i = 0; i < n_bars; i++) {
        const size_t start = (size_t)i * sets_per_bar;
        bars[i] = bar_of(sets, start, MIN(start + sets_per_bar, n_sets));
        add_label(&labels[i], &bars[i], number_of(layout, "pp") > 1);
        longest = MAX(longest, labels[i].length);
    }
    buffer_printf(
        out,
        "<figure class=\"memory\"><div class=\"wide\"><svg class=\"bars\" style=\"--labels: %zupx\" "
        "height=\"%d\" role=\"img\" aria-label=\"Memory of each rank; the fullest takes %s\">\n",
        (longest + 2) * LETTER_WIDTH, end_y + BOTTOM, as_bytes(most_bytes).text);
    for (int i = 0; i < n_bars; i++) {
        const int y = TOP + i * pitch, text_y = y + pitch / 2 + 3;
        const double size_bytes = set_bytes(bars[i].fullest);
        buffer_printf(out, "<g class=\"bar\"><text x=\"-8\" y=\"%d\" text-anchor=\"end\">%s", text_y,
                      labels[i].data);
        buffer_free(&labels[i]);
        buffer_printf(out, "</text><rect class=\"room\" width=\"100%%\" y=\"%d\" height=\"%d\"/>", y,
                      pitch - 3);
        add_segments(out, bars[i].fullest, scale_bytes, y, pitch - 3);
        buffer_printf(out, "<text%s x=\"100%%\" dx=\"8\" y=\"%d\">%s</text></g>\n",
                      shows_limit && size_bytes > limit_bytes ? " class=\"over\"" : "", text_y,
                      as_bytes(size_bytes).text);
    }
    if (shows_limit)
        add_mark(out, "limit", limit_bytes, scale_bytes, end_y + 2, TOP - 9);
    if (shows_device)
        add_mark(out, "device", device_bytes, scale_bytes, end_y + 2, end_y + 15);
    buffer_add_text(out, "</svg></div>\n");
    add_legend(out, fullest);
    buffer_printf(out, "<figcaption>The sizes are what is set aside on rank %.0f%s.",
                  number_of(fullest, "first_rank"), n_sets > 1 ? ", the fullest" : "");
    if (sets_per_bar > 1)
        buffer_add_text(out, " Each bar shows the fullest of its ranks.");
    if (!shows_limit && limit_bytes > 0)
        buffer_printf(out, " The limit, %s, lies far beyond the chart.", as_bytes(limit_bytes).text);
    buffer_add_text(out, "</figcaption></figure>\n");
}
