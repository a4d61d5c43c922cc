/* pdftotext ends each page with a form feed, but a page's own text may hold form feeds too. If there are more
 * of them than pages, a second run, whose markup no text can imitate, counts those of each page. */
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "image/pdf_tools.h"

struct feed_count {
    int *of_page, n_pages;
    int page;       /* -1 before the first */
    size_t matched; /* bytes of the tag that starts a page */
};

static bool count_feeds(void *context, const char *bytes, size_t length, struct error *err)
{
    (void)err;
    static const char tag[] = "<page ";
    struct feed_count *c = context;
    for (size_t i = 0; i < length; i++) {
        c->matched = bytes[i] == tag[c->matched] ? c->matched + 1 : bytes[i] == tag[0];
        if (c->matched == strlen(tag)) {
            c->matched = 0;
            c->page++;
        }
        if (bytes[i] == '\f' && c->page >= 0 && c->page < c->n_pages)
            c->of_page[c->page]++;
    }
    return true;
}

static bool is_blank(char c)
{
    return (unsigned char)c <= ' ';
}

/* Control characters, which come of fonts without a character map, become spaces. */
static void keep_text(struct pdf *p, struct pdf_page *page, char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (is_blank(text[i]) && text[i] != '\n')
            text[i] = ' ';
    while (length > 0 && is_blank(text[length - 1]))
        length--;
    page->text_at = p->text.length;
    utf8_add_repaired(&p->text, text, length, false);
    page->text_length = p->text.length - page->text_at;
    buffer_add_char(&p->text, '\0');
}

/* Whether the text has just the form feeds that are expected. */
static bool adds_up(const struct buffer *all, const struct feed_count *own)
{
    int64_t balance = own->n_pages;
    for (int i = 0; i < own->n_pages; i++)
        balance += own->of_page[i];
    for (size_t i = 0; i < all->length; i++)
        balance -= all->data[i] == '\f';
    return balance == 0;
}

static void split(struct pdf *p, const struct buffer *all, const struct feed_count *own)
{
    size_t at = 0;
    for (int i = 0; i < p->n_pages; i++) {
        const size_t start = at;
        for (int feeds = 0; feeds <= own->of_page[i]; at++)
            feeds += all->data[at] == '\f';
        keep_text(p, &p->pages[i], all->data + start, at - start);
    }
}

bool pdf_read_text(struct pdf *p, struct error *err)
{
    static const char *const plain[] = {"pdftotext", "-layout", "-enc", "UTF-8", CHILD_INPUT_PATH, "-", NULL};
    static const char *const marked[] = {"pdftotext", "-layout",        "-bbox", "-enc",
                                         "UTF-8",     CHILD_INPUT_PATH, "-",     NULL};
    struct buffer all = {0};
    struct feed_count own = {
        .of_page = xcalloc((size_t)p->n_pages, sizeof(int)), .n_pages = p->n_pages, .page = -1};
    struct child_end end;
    bool ok = pdf_collect(p, plain, &all, err);
    if (ok && !adds_up(&all, &own))
        ok = pdf_run(p, (struct child){.arguments = marked, .on_output = count_feeds, .context = &own}, &end,
                     err) &&
             (adds_up(&all, &own) ||
              error_set(err, ERR_INVALID, "the PDF is damaged: its text does not divide into its pages"));
    if (ok)
        split(p, &all, &own);
    free(own.of_page);
    buffer_free(&all);
    return ok;
}
