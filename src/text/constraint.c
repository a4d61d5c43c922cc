#include "text/constraint.h"

/* Not built yet: no rules are enforced. */
struct token_index *token_index_new(const struct tokenizer *t, const struct id_list *end_ids, int vocab_size)
{
    (void)t, (void)end_ids, (void)vocab_size;
    return NULL;
}
void token_index_free(struct token_index *index)
{
    (void)index;
}
bool constraint_new(struct constraint **out, const struct token_index *index, const struct reply_rules *rules,
                    struct error *err)
{
    (void)index, (void)rules, (void)err;
    *out = NULL;
    return true;
}
void constraint_free(struct constraint *c)
{
    (void)c;
}
struct constraint_cursor *constraint_cursor_new(struct constraint *c)
{
    (void)c;
    return NULL;
}
void constraint_cursor_free(struct constraint_cursor *cursor)
{
    (void)cursor;
}
void constraint_forbid(struct constraint_cursor *cursor, float *logits)
{
    (void)cursor, (void)logits;
}
void constraint_accept(struct constraint_cursor *cursor, int32_t id)
{
    (void)cursor, (void)id;
}
