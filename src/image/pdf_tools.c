#include "image/pdf_tools.h"

#include <string.h>

static const double TIMEOUT_S = 60;

static bool mentions(const struct child_end *end, const char *words)
{
    return strcasestr(end->complaints, words) != NULL;
}

static const char *last_complaint(struct child_end *end)
{
    char *text = end->complaints;
    for (size_t n = strlen(text); n > 0 && text[n - 1] == '\n'; n--)
        text[n - 1] = '\0';
    const char *line_feed = strrchr(text, '\n');
    return line_feed ? line_feed + 1 : *text ? text : "no reason given";
}

/* The tools mend what they can and complain of it, so complaints alone are no failure. */
static bool judge(const char *tool, struct child_end *end, struct error *err)
{
    if (mentions(end, "out of memory") || mentions(end, "bad_alloc"))
        return error_set(err, ERR_INVALID, "the PDF is too complex: %s needs more than %d MiB for it", tool,
                         PDF_CHILD_BYTES >> 20);
    if (end->signal)
        return error_set(err, ERR_INVALID, "the PDF is damaged or too complex: %s died of signal %d", tool,
                         end->signal);
    if (end->status == 0)
        return true;
    if (mentions(end, "incorrect password") || mentions(end, "security handler"))
        return error_set(err, ERR_INVALID, "the PDF is locked; send a copy that opens without a password");
    if (mentions(end, "last page (0)"))
        return error_set(err, ERR_INVALID, "the PDF is damaged or empty: it has no pages");
    return error_set(err, ERR_INVALID, "the PDF is damaged or cut short (%s: %s)", tool, last_complaint(end));
}

bool pdf_run(const struct pdf *p, struct child child, struct child_end *end, struct error *err)
{
    child.input = p->file;
    child.input_bytes = p->length;
    child.memory_bytes = PDF_CHILD_BYTES;
    child.timeout_s = TIMEOUT_S;
    const char *tool = child.arguments[0];
    if (child_run(&child, end, err))
        return judge(tool, end, err);
    if (err->code == ERR_NOT_FOUND)
        return error_set(err, ERR_UNSUPPORTED,
                         "reading a PDF needs %s; install poppler-utils where cairn runs", tool);
    if (err->code == ERR_TOO_LONG) {
        err->code = ERR_INVALID;
        error_prefix(err, "the PDF is too complex");
    }
    return false;
}

static bool collect(void *context, const char *bytes, size_t length, struct error *err)
{
    struct buffer *out = context;
    if (out->length + length > PDF_MAX_TEXT_BYTES)
        return error_set(err, ERR_INVALID, "the PDF holds more than %d MiB of text; send it in parts",
                         PDF_MAX_TEXT_BYTES >> 20);
    buffer_add(out, bytes, length);
    return true;
}

bool pdf_collect(const struct pdf *p, const char *const *arguments, struct buffer *out, struct error *err)
{
    buffer_add_text(out, "");
    struct child_end end;
    return pdf_run(p, (struct child){.arguments = arguments, .on_output = collect, .context = out}, &end,
                   err);
}
