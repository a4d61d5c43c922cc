#include "cli/terminal.h"

#include <histedit.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/utf8.h"

enum { HISTORY_LINES = 1000 };

static volatile sig_atomic_t interrupted;
static bool continuing;

/* A second Ctrl-C ends the program, so a step that takes minutes cannot hold it. */
static void catch_one_interrupt_with(void (*handler)(int))
{
    interrupted = false;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = handler, .sa_flags = (int)SA_RESETHAND}, NULL);
}

static void note_interrupt(int signal_number)
{
    (void)signal_number;
    interrupted = true;
}

static const char *line_prompt(EditLine *editor)
{
    (void)editor;
    return continuing ? ". " : "> ";
}

static EditLine *open_editor(History *past)
{
    /* Typed text is UTF-8 even where no locale says so, as in most containers. */
    if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1)
        setlocale(LC_CTYPE, "C.UTF-8");
    history(past, &(HistEvent){0}, H_SETSIZE, HISTORY_LINES);
    EditLine *editor = el_init("cairn", stdin, stderr, stderr);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_PROMPT, line_prompt);
    el_set(editor, EL_HIST, history, past);
    el_set(editor, EL_SIGNAL, 1);
    el_source(editor, NULL);
    return editor;
}

bool terminal_read_message(struct buffer *message)
{
    static History *past;
    static EditLine *editor;
    if (!editor)
        editor = open_editor(past = history_init());
    buffer_truncate(message, 0);
    continuing = false;
    do {
        catch_one_interrupt_with(note_interrupt);
        int count;
        const char *line = el_gets(editor, &count);
        signal(SIGINT, SIG_DFL);
        if (!line) {
            fputc('\n', stderr);
            buffer_truncate(message, 0);
            return interrupted;
        }
        size_t length = strcspn(line, "\r\n");
        continuing = length > 0 && line[length - 1] == '\\';
        buffer_add(message, line, length - continuing);
        if (continuing)
            buffer_add_char(message, '\n');
    } while (continuing);
    if (message->length)
        history(past, &(HistEvent){0}, H_ENTER, message->data);
    return true;
}

void reply_printer_begin(struct reply_printer *printer)
{
    interrupted = false;
    if (printer->interruptible)
        catch_one_interrupt_with(note_interrupt);
}

static FILE *stream_of(enum reply_channel channel)
{
    return channel == CHANNEL_REASONING ? stderr : stdout;
}

static void close_line(struct reply_printer *printer, enum reply_channel channel)
{
    if (printer->line_is_open[channel])
        fputc('\n', stream_of(channel));
    fflush(stream_of(channel));
    printer->line_is_open[channel] = false;
}

/* A model must not drive the terminal, but a pipe gets its bytes as they are. */
static void print_text(struct reply_printer *printer, const struct event *event)
{
    FILE *to = stream_of(event->channel);
    if (event->channel == CHANNEL_CONTENT)
        close_line(printer, CHANNEL_REASONING);
    if (isatty(fileno(to))) {
        struct buffer safe = {0};
        utf8_add_printable(&safe, event->text, event->length);
        fprintf(to, event->channel == CHANNEL_REASONING && !getenv("NO_COLOR") ? "\033[2m%s\033[0m" : "%s",
                buffer_text(&safe));
        buffer_free(&safe);
    } else {
        fwrite(event->text, 1, event->length, to);
    }
    fflush(to);
    printer->line_is_open[event->channel] = event->text[event->length - 1] != '\n';
}

static void print_id(struct reply_printer *printer, int32_t id)
{
    printf("%s%d", printer->line_is_open[CHANNEL_CONTENT] ? "," : "", id);
    fflush(stdout);
    printer->line_is_open[CHANNEL_CONTENT] = true;
}

bool reply_printer_observe(void *context, const struct event *event)
{
    struct reply_printer *printer = context;
    if (event->kind == EVENT_TEXT && !printer->silent)
        print_text(printer, event);
    if (event->kind == EVENT_TOKEN && !printer->silent && printer->shows_ids)
        print_id(printer, event->token.token.id);
    return !interrupted && !ferror(stdout);
}

void reply_printer_end(struct reply_printer *printer)
{
    if (printer->interruptible)
        signal(SIGINT, SIG_DFL);
    close_line(printer, CHANNEL_REASONING);
    close_line(printer, CHANNEL_CONTENT);
}
