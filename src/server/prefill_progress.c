#include "server/prefill_progress.h"

#include <inttypes.h>

#include "base/log.h"

enum { LOG_INTERVAL_S = 10, LOG_INTERVAL_TOKENS = 1 << 16 /* whichever comes first */ };

void prefill_start(struct prefill_progress *p, int n_cached, double now_s)
{
    p->n_done += n_cached;
    p->logged.n_done += n_cached;
    if (p->logged.time_s == 0)
        p->commented = p->logged = (struct progress_notice){now_s, p->n_done};
}

static bool has_news(const struct prefill_progress *p, struct progress_notice last)
{
    return p->n_done > last.n_done && p->n_done < p->n_total;
}

void prefill_comment(struct prefill_progress *p, struct buffer *out, double now_s, double interval_s)
{
    if (!has_news(p, p->commented) || now_s < p->commented.time_s + interval_s)
        return;
    buffer_printf(out, ": prefill %" PRId64 "/%" PRId64 "\n\n", p->n_done, p->n_total);
    p->commented = (struct progress_notice){now_s, p->n_done};
}

void prefill_log(struct prefill_progress *p, const char *request_id, double now_s)
{
    const double elapsed_s = now_s - p->logged.time_s;
    const int64_t n_new = p->n_done - p->logged.n_done;
    if (!has_news(p, p->logged) || (elapsed_s < LOG_INTERVAL_S && n_new < LOG_INTERVAL_TOKENS))
        return;
    log_note("%s prefill %" PRId64 "/%" PRId64 ", %.1f tokens/s", request_id, p->n_done, p->n_total,
             (double)n_new / elapsed_s);
    p->logged = (struct progress_notice){now_s, p->n_done};
}
