#include "text/tokenizer/bpe.h"

#include <string.h>

#include "base/alloc.h"

/* The parts of a word are a linked list, and the joins that they offer wait in a heap, as keys of
 * (rank, left part). A key stays in the heap when its pair changes, and is ignored when it comes up. */
struct bpe_part {
    int32_t id;
    int32_t previous, next; /* -1 at the ends */
    int32_t joined_id;      /* of this part and the next; -1 if they do not join */
    uint32_t rank;          /* of that join */
};

void bpe_index(struct bpe *bpe)
{
    vocabulary_index(&bpe->vocabulary);
    for (int byte = 0; byte < 256; byte++)
        bpe->byte_ids[byte] = vocabulary_find(&bpe->vocabulary, &(char){(char)byte}, 1);
}

/* The slot that holds this pair, or the gap where it would go. */
static struct merge *find_merge(const struct bpe *bpe, int32_t left, int32_t right)
{
    size_t slot = table_slot((uint64_t)left * (MAX_TOKEN_ID + 1) + (uint64_t)right, bpe->n_merge_slots);
    for (;; slot = (slot + 1) & (bpe->n_merge_slots - 1)) {
        struct merge *merge = &bpe->merges[slot];
        if (merge->left < 0 || (merge->left == left && merge->right == right))
            return merge;
    }
}

void bpe_set_merges(struct bpe *bpe, const struct merge *merges, size_t count)
{
    bpe->n_merge_slots = table_size_for(count);
    bpe->merges = xreallocarray(NULL, bpe->n_merge_slots, sizeof *bpe->merges);
    memset(bpe->merges, 0xFF, bpe->n_merge_slots * sizeof *bpe->merges);
    for (size_t i = 0; i < count; i++)
        *find_merge(bpe, merges[i].left, merges[i].right) = merges[i];
}

void bpe_free(struct bpe *bpe)
{
    vocabulary_free(&bpe->vocabulary);
    free(bpe->merges);
}

void bpe_scratch_free(struct bpe_scratch *scratch)
{
    free(scratch->parts);
    free(scratch->heap);
}

static void heap_push(struct bpe_scratch *s, uint64_t key)
{
    s->heap = xgrow(s->heap, &s->heap_capacity, s->heap_count + 1, sizeof *s->heap);
    size_t at = s->heap_count++;
    for (; at > 0 && s->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        s->heap[at] = s->heap[(at - 1) / 2];
    s->heap[at] = key;
}

static uint64_t heap_pop(struct bpe_scratch *s)
{
    const uint64_t least = s->heap[0], last = s->heap[--s->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < s->heap_count; child = 2 * at + 1) {
        child += child + 1 < s->heap_count && s->heap[child + 1] < s->heap[child];
        if (last <= s->heap[child])
            break;
        s->heap[at] = s->heap[child];
        at = child;
    }
    s->heap[at] = last;
    return least;
}

/* Works out what the part at `at` and the next would join into, and queues that. */
static void offer_join(const struct bpe *bpe, const char *word, struct bpe_scratch *s, int32_t at)
{
    struct bpe_part *part = &s->parts[at];
    part->joined_id = -1;
    if (part->next < 0)
        return;
    const int32_t right = s->parts[part->next].id;
    struct merge merge;
    if (bpe->merges) {
        merge = *find_merge(bpe, part->id, right);
    } else {
        /* Such a vocabulary has every byte, so a part's index is its offset in the word. */
        const struct token *tokens = bpe->vocabulary.tokens;
        const size_t length = (size_t)tokens[part->id].length + tokens[right].length;
        merge.result = vocabulary_find(&bpe->vocabulary, word + at, length);
        merge.rank = (uint32_t)merge.result;
    }
    if (vocabulary_kind(&bpe->vocabulary, merge.result) != TOKEN_ORDINARY)
        return;
    part->joined_id = merge.result;
    part->rank = merge.rank;
    heap_push(s, (uint64_t)merge.rank << 32 | (uint32_t)at);
}

/* Makes a part of each byte, and returns how many there are. */
static int32_t start_parts(const struct bpe *bpe, const char *word, size_t length, struct bpe_scratch *s)
{
    s->parts = xgrow(s->parts, &s->parts_capacity, length, sizeof *s->parts);
    int32_t count = 0;
    bool after_unknown = false;
    for (size_t i = 0; i < length; i++) {
        const int32_t known = bpe->byte_ids[(uint8_t)word[i]];
        const int32_t id = known >= 0 ? known : bpe->unknown_id;
        if (id >= 0 && !(known < 0 && after_unknown && bpe->fuse_unknown)) {
            s->parts[count] = (struct bpe_part){.id = id, .previous = count - 1, .next = count + 1};
            count++;
        }
        after_unknown = known < 0;
    }
    if (count > 0)
        s->parts[count - 1].next = -1;
    return count;
}

static void join(const struct bpe *bpe, const char *word, struct bpe_scratch *s, int32_t at)
{
    struct bpe_part *left = &s->parts[at], *right = &s->parts[left->next];
    left->id = left->joined_id;
    left->next = right->next;
    right->joined_id = -1;
    if (left->next >= 0)
        s->parts[left->next].previous = at;
    offer_join(bpe, word, s, at);
    if (left->previous >= 0)
        offer_join(bpe, word, s, left->previous);
}

void bpe_encode(const struct bpe *bpe, const char *word, size_t length, struct bpe_scratch *scratch,
                struct id_list *out)
{
    const int32_t whole = bpe->whole_words ? vocabulary_find(&bpe->vocabulary, word, length) : -1;
    if (vocabulary_kind(&bpe->vocabulary, whole) == TOKEN_ORDINARY) {
        id_list_add(out, whole);
        return;
    }
    const int32_t count = start_parts(bpe, word, length, scratch);
    for (int32_t at = 0; at < count; at++)
        offer_join(bpe, word, scratch, at);
    while (scratch->heap_count > 0) {
        const uint64_t key = heap_pop(scratch);
        const int32_t at = (int32_t)(key & UINT32_MAX);
        if (scratch->parts[at].joined_id >= 0 && scratch->parts[at].rank == key >> 32)
            join(bpe, word, scratch, at);
    }
    for (int32_t at = count > 0 ? 0 : -1; at >= 0; at = scratch->parts[at].next)
        id_list_add(out, scratch->parts[at].id);
}
