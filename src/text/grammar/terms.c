#include "text/grammar/terms.h"

#include "base/alloc.h"
#include "base/utf8.h"

enum { N_BUCKETS = 1 << 13, MAX_TERMS = 1 << 17, MAX_DEPTH = 2000 };

void terms_init(struct terms *t, int64_t work)
{
    *t = (struct terms){.buckets = xcalloc(N_BUCKETS, sizeof *t->buckets), .work_left = work + 4};
    for (int constant = NOTHING; constant <= ANYTHING; constant++)
        term_make(t, TERM_CONSTANT, constant, 0, 0);
    int32_t all[] = {0, CODE_POINT_END};
    term_set(t, &(struct id_list){.ids = all, .count = 2});
}

void terms_free(struct terms *t)
{
    free(t->all);
    free(t->buckets);
    id_list_free(&t->edges);
}

static void describe(const struct terms *t, struct term *x)
{
    switch (x->kind) {
    case TERM_SET:
        break;
    case TERM_CONSTANT:
        x->takes_empty = x->a != NOTHING;
        break;
    case TERM_CONCAT:
    case TERM_AND:
    case TERM_OR: {
        const struct term *a = &t->all[x->a], *b = &t->all[x->b];
        x->takes_empty =
            x->kind == TERM_OR ? a->takes_empty || b->takes_empty : a->takes_empty && b->takes_empty;
        x->has_assertion = a->has_assertion || b->has_assertion;
        break;
    }
    case TERM_NOT:
        x->takes_empty = !t->all[x->a].takes_empty;
        break;
    case TERM_REPEAT:
        x->takes_empty = x->b == 0 || t->all[x->a].takes_empty;
        break;
    default:
        x->has_assertion = true;
    }
}

int term_make(struct terms *t, enum term_kind kind, int a, int b, int c)
{
    if (t->count == MAX_TERMS)
        t->work_left = -1;
    if (--t->work_left < 0)
        return NOTHING;
    const uint32_t hash =
        ((((uint32_t)a * 8191 + (uint32_t)b) * 8191 + (uint32_t)c) * 31 + kind) * 0x9E3779B1;
    int *bucket = &t->buckets[(hash >> 16) % N_BUCKETS];
    for (int i = *bucket; i; i = t->all[i].next)
        if (t->all[i].kind == kind && t->all[i].a == a && t->all[i].b == b && t->all[i].c == c)
            return i;
    struct term x = {.kind = kind, .a = a, .b = b, .c = c, .next = *bucket};
    describe(t, &x);
    t->all = xgrow(t->all, &t->capacity, t->count + 1, sizeof *t->all);
    t->all[t->count] = x;
    return *bucket = (int)t->count++;
}

int term_set(struct terms *t, const struct id_list *edges)
{
    const int first = (int)t->edges.count;
    if (edges->count == 0 || (t->work_left -= (int64_t)edges->count - 2) < 0)
        return NOTHING;
    id_list_extend(&t->edges, edges->ids, edges->count);
    return term_make(t, TERM_SET, first, (int)edges->count, 0);
}

int term_concat(struct terms *t, int a, int b)
{
    if (a == NOTHING || b == NOTHING)
        return NOTHING;
    if (a == EMPTY || b == EMPTY)
        return a == EMPTY ? b : a;
    if (b == ANYTHING && t->all[a].takes_empty && !t->all[a].has_assertion)
        return ANYTHING;
    return term_make(t, TERM_CONCAT, a, b, 0);
}

static bool descend(struct terms *t)
{
    if (t->depth == MAX_DEPTH || --t->work_left < 0) {
        t->work_left = -1;
        return false;
    }
    t->depth++;
    return true;
}

/* A chain of ORs or ANDs is a sorted list without repeats, which keeps the number of derivatives finite. */
int term_join(struct terms *t, enum term_kind or_and, int a, int b)
{
    const int neutral = or_and == TERM_OR ? NOTHING : ANYTHING, absorbing = NOTHING + ANYTHING - neutral;
    if (a == absorbing || b == absorbing)
        return absorbing;
    if (a == neutral || b == neutral || a == b)
        return a == neutral ? b : a;
    if (!descend(t))
        return NOTHING;
    const struct term x = t->all[a], y = t->all[b];
    const int a_head = x.kind == or_and ? x.a : a, a_tail = x.kind == or_and ? x.b : neutral;
    const int b_head = y.kind == or_and ? y.a : b, b_tail = y.kind == or_and ? y.b : neutral;
    const int head = MAX(a_head, b_head);
    const int tail = term_join(t, or_and, a_head == head ? a_tail : a, b_head == head ? b_tail : b);
    t->depth--;
    return tail == neutral ? head : term_make(t, or_and, head, tail, 0);
}

int term_repeat(struct terms *t, int a, int min, int max)
{
    if (max == 0 || a == EMPTY)
        return EMPTY;
    if (a == NOTHING)
        return min == 0 ? EMPTY : NOTHING;
    return term_make(t, TERM_REPEAT, a, t->all[a].takes_empty ? 0 : min, max);
}

/* How many of the rising edges are at or below `c`. */
static int count_edges(const int32_t *edges, int n_edges, int32_t c)
{
    int low = 0;
    for (int high = n_edges; low < high;) {
        const int middle = (low + high) / 2;
        if (edges[middle] <= c)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int derive(struct terms *t, int term, int32_t c);

static int derive_anew(struct terms *t, struct term x, int32_t c)
{
    if (x.kind == TERM_CONSTANT)
        return x.a == ANYTHING ? ANYTHING : NOTHING;
    if (x.kind == TERM_SET)
        return count_edges(t->edges.ids + x.a, x.b, c) % 2 ? EMPTY : NOTHING;
    const int first = derive(t, x.a, c);
    if (x.kind == TERM_CONCAT) {
        const int skipping = t->all[x.a].takes_empty ? derive(t, x.b, c) : NOTHING;
        return term_join(t, TERM_OR, term_concat(t, first, x.b), skipping);
    }
    if (x.kind == TERM_REPEAT)
        return term_concat(t, first, term_repeat(t, x.a, MAX(x.b - 1, 0), x.c == UNLIMITED ? x.c : x.c - 1));
    if (x.kind == TERM_NOT)
        return first == NOTHING    ? ANYTHING
               : first == ANYTHING ? NOTHING
                                   : term_make(t, TERM_NOT, first, 0, 0);
    return term_join(t, x.kind, first, derive(t, x.b, c));
}

static int derive(struct terms *t, int term, int32_t c)
{
    if (t->all[term].derived_by == c + 1)
        return t->all[term].derivative;
    if (!descend(t))
        return NOTHING;
    const int derivative = derive_anew(t, t->all[term], c);
    t->depth--;
    t->all[term].derivative = derivative;
    t->all[term].derived_by = c + 1;
    return derivative;
}

static int compare_edges(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static void find_classes(struct automaton *a, const struct id_list *edges)
{
    struct id_list starts = {0};
    id_list_extend(&starts, edges->ids, edges->count);
    id_list_extend(&starts, (int32_t[]){0, SURROGATES, SURROGATES_END, CODE_POINT_END}, 4);
    qsort(starts.ids, starts.count, sizeof *starts.ids, compare_edges);
    for (size_t i = 1; i < starts.count; i++)
        if (starts.ids[i] != starts.ids[a->n_classes])
            starts.ids[++a->n_classes] = starts.ids[i];
    a->class_starts = starts.ids;
}

struct automaton *automaton_new(struct terms *t, int term)
{
    struct automaton *a = xcalloc(1, sizeof *a);
    find_classes(a, &t->edges);
    struct id_list states = {0}, next = {0};
    id_list_add(&states, term);
    t->all[term].state = 1;
    for (size_t i = 0; i < states.count && t->work_left >= 0; i++)
        for (int class = 0; class < a->n_classes; class ++) {
            const int32_t c = a->class_starts[class];
            const int to = c >= SURROGATES && c < SURROGATES_END ? NOTHING : derive(t, states.ids[i], c);
            if (to != NOTHING && !t->all[to].state) {
                id_list_add(&states, to);
                t->all[to].state = (int)states.count;
            }
            id_list_add(&next, to == NOTHING ? -1 : t->all[to].state - 1);
        }
    a->next = next.ids;
    a->n_states = (int)states.count;
    a->accepts = xcalloc(states.count, sizeof *a->accepts);
    for (size_t i = 0; i < states.count; i++)
        a->accepts[i] = t->all[states.ids[i]].takes_empty;
    id_list_free(&states);
    if (t->work_left >= 0)
        return a;
    automaton_free(a);
    return NULL;
}

void automaton_free(struct automaton *a)
{
    if (!a)
        return;
    free(a->class_starts);
    free(a->next);
    free(a->accepts);
    free(a);
}

int automaton_class(const struct automaton *a, int32_t code_point)
{
    return count_edges(a->class_starts, a->n_classes, code_point) - 1;
}

bool automaton_accepts(const struct automaton *a, const char *text, size_t length)
{
    int state = 0;
    for (size_t at = 0; at < length && state >= 0;) {
        const int32_t c = utf8_next(text, length, &at);
        state = c < 0 ? -1 : automaton_next(a, state, automaton_class(a, c));
    }
    return state >= 0 && a->accepts[state];
}
