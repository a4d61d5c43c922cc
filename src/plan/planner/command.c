#include "plan/planner/command.h"

#include <string.h>

enum { PREFILL_PORT = 8081 };

void add_shell_word(struct buffer *out, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@%";
    const bool needs_quotes = !*word || word[strspn(word, plain)];
    buffer_add_text(out, needs_quotes ? "'" : "");
    for (; *word; word++) {
        if (*word == '\'')
            buffer_add_text(out, "'\\''");
        else
            buffer_add_char(out, *word);
    }
    buffer_add_text(out, needs_quotes ? "'" : "");
}

static void add_layout_flags(struct buffer *out, const struct planner *p, const struct layout *l)
{
    if (layout_ranks(l) > 1)
        buffer_printf(out, " %s", layout_flags(l).text);
    for (int stage = 0; p->q.layout && p->q.layout->stage_layers[0] && stage < l->pp; stage++)
        buffer_printf(out, "%s%d", stage ? "," : " --stage-layers ", l->stage_layers[stage]);
}

char *starting_command(const struct planner *p, const struct verdict *v)
{
    static const char *const host_files[] = {"hosts", "prefill-hosts", "decode-hosts"};
    const struct question *q = &p->q;
    const struct allotment_wishes wishes = planner_wishes(p, v->duty);
    const bool is_npu = q->hardware.kind == HARDWARE_ASCEND;
    struct buffer out = {0};
    if (layout_ranks(&v->layout) > p->speeds.hardware.node_devices)
        buffer_printf(&out, "mpirun -n %d --hostfile %s --bind-to none %s", layout_ranks(&v->layout),
                      host_files[v->duty], is_npu ? "-x ASCEND_TOOLKIT_HOME -x LD_LIBRARY_PATH " : "");
    buffer_add_text(&out, "cairn serve ");
    add_shell_word(&out, q->model.config_name ? "MODEL" : q->name); /* a server needs a folder */
    buffer_add_text(&out, is_npu ? " --device ascend" : "");
    add_layout_flags(&out, p, &v->layout);
    buffer_add_text(&out, q->flags);
    if (q->sets_context)
        buffer_printf(&out, " --max-context %d", wishes.budget.context_tokens);
    if (q->sets_sequences)
        buffer_printf(&out, " --max-sequences %d", wishes.budget.n_sequences);
    if (wishes.budget.step_tokens != q->wishes.budget.step_tokens)
        buffer_printf(&out, " --chunk %d", wishes.budget.step_tokens);
    if (v->snapshot_bytes)
        buffer_printf(&out, " --snapshot-memory %llu", (unsigned long long)v->snapshot_bytes);
    if (v->duty == DUTY_PREFILL)
        buffer_printf(&out, " --role prefill --host \"$PREFILL_HOST\" --port %d", PREFILL_PORT);
    if (v->duty == DUTY_DECODE)
        buffer_printf(&out, " --role decode --prefill \"http://$PREFILL_HOST:%d\"", PREFILL_PORT);
    return out.data;
}
