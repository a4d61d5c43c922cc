#include "base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/units.h"
#include "base/utf8.h"

static const char CLEAR_LINE[] = "\r\033[K";

static atomic_bool is_verbose;
static _Thread_local bool thread_is_quiet;
static atomic_bool line_is_open; /* a progress line waits on the terminal to be overwritten */

void log_set_verbose(bool verbose)
{
    is_verbose = verbose;
}

void log_quieten_thread(void)
{
    thread_is_quiet = true;
}

static bool shows_notes(void)
{
    return is_verbose && !thread_is_quiet;
}

static void write_line(const char *label, const char *text, bool leave_open)
{
    struct buffer line = {0};
    buffer_printf(&line, "%s%s", atomic_exchange(&line_is_open, leave_open) ? CLEAR_LINE : "", label);
    utf8_add_printable(&line, text, strlen(text));
    for (char *feed = strchr(line.data, '\n'); feed; feed = strchr(feed, '\n'))
        *feed = ' ';
    if (!leave_open)
        buffer_add_char(&line, '\n');
    fputs(line.data, stderr);
    buffer_free(&line);
}

PRINTF_LIKE(2, 0) static void write_message(const char *label, const char *format, va_list args)
{
    char text[2048];
    vsnprintf(text, sizeof text, format, args);
    write_line(label, text, false);
}

void log_note(const char *format, ...)
{
    if (!shows_notes())
        return;
    va_list args;
    va_start(args, format);
    write_message("", format, args);
    va_end(args);
}

void log_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_message("cairn: warning: ", format, args);
    va_end(args);
}

void log_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_message("cairn: ", format, args);
    va_end(args);
}

struct progress progress_start(const char *what, enum progress_unit unit, uint64_t done, uint64_t total)
{
    const double now = clock_seconds();
    return (struct progress){
        .what = what, .unit = unit, .total = total, .done_at_start = done, .started_s = now, .shown_s = now};
}

void progress_update(struct progress *p, uint64_t done)
{
    const double now = clock_seconds();
    if (!shows_notes() || now - p->shown_s < 0.2)
        return;
    const bool terminal = isatty(STDERR_FILENO);
    if (!terminal && now - p->shown_s < (p->visible ? 5 : 1))
        return;

    struct buffer text = {0};
    buffer_printf(&text, "%s: %.0f%% of ", p->what, p->total ? 100 * (double)done / (double)p->total : 100);
    if (p->unit == PROGRESS_BYTES)
        buffer_add_text(&text, format_bytes(p->total).text);
    else
        buffer_printf(&text, "%" PRIu64 " tokens", p->total);
    if (done > p->done_at_start && done < p->total) {
        const double left_s =
            (double)(p->total - done) * (now - p->started_s) / (double)(done - p->done_at_start);
        buffer_printf(&text, ", %.0f %s left", left_s < 120 ? left_s : left_s / 60,
                      left_s < 120 ? "s" : "min");
    }
    write_line("", text.data, terminal);
    buffer_free(&text);
    p->shown_s = now;
    p->visible = true;
}

void progress_end(struct progress *p)
{
    if (p->visible && atomic_exchange(&line_is_open, false))
        fputs(CLEAR_LINE, stderr);
    p->visible = false;
}
