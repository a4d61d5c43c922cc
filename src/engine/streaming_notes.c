#include "engine/streaming_notes.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/units.h"

void note_residency(const struct budget *b)
{
    const struct residency *r = &b->fullest.residency;
    struct buffer text = {0};
    buffer_printf(&text, "%s %s of weights do not fit in memory, which holds ",
                  layout_ranks(&b->layout) > 1 ? "a rank's" : "the", format_bytes(r->all_bytes).text);
    if (r->resident_bytes + r->experts_bytes == r->all_bytes)
        buffer_printf(&text, "all %s", format_bytes(r->resident_bytes).text);
    else
        buffer_printf(&text, "%s of the %s", format_bytes(r->resident_bytes).text,
                      format_bytes(r->all_bytes - r->experts_bytes).text);
    if (r->experts_bytes)
        buffer_printf(&text, " that are not experts, and %d of the %d experts",
                      r->sizes.n_cached + r->sizes.n_borrowed, r->sizes.n_layers * r->sizes.n_experts);
    log_note("%s; the rest is streamed", buffer_text(&text));
    buffer_free(&text);
}

static void note_speed(const struct budget *b, const char *disk, double bytes_per_s)
{
    const struct residency *r = &b->fullest.residency;
    const uint64_t step_bytes = r->matrices_read_bytes + r->experts_read_bytes;
    log_note(
        "%s %s/s: reading alone will take %.3g s for each new token (%s to read), and %.3g s for every %d "
        "tokens of a prompt (%s)",
        disk, format_bytes((uint64_t)bytes_per_s).text, (double)b->fullest.token_read_bytes / bytes_per_s,
        format_bytes(b->fullest.token_read_bytes).text, (double)step_bytes / bytes_per_s, b->step.n_rows,
        format_bytes(step_bytes).text);
}

void note_disk(const struct budget *b, struct disk_facts disk)
{
    char *how = xasprintf("with %s, %s the page cache, the disk gives",
                          disk.has_ring ? "io_uring" : "threads", disk.is_direct ? "bypassing" : "through");
    if (disk.bytes_per_s > 0)
        note_speed(b, how, disk.bytes_per_s);
    free(how);
}

void note_outlook(const struct budget *b)
{
    note_residency(b);
    note_speed(b, "if the disk gives", COMMON_DISK_BYTES_PER_S);
}
