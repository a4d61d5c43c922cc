/* What all the ranks did in some steps. */
#pragma once

#include "backend/tracer.h"
#include "base/buffer.h"

struct trace {
    int n_ranks;
    struct rank_trace **ranks;
};

struct trace trace_new(int n_ranks);
void trace_free(struct trace *t); /* takes `{0}` */

bool trace_is_cut(const struct trace *t);

/* In Chrome's JSON format, which Perfetto opens. The traces must have one epoch; some may be `{0}`. */
void traces_write(struct buffer *out, const struct trace *traces, size_t count);
