#include "engine/sampler.h"

#include <math.h>

#include "base/alloc.h"
#include "base/dtype.h"

/* Below this, a temperature would only divide rounding errors. */
static const float GREEDY_TEMPERATURE = 1e-5F;

/* e^-30 of the best token's weight: a million such tokens add up to less than one part in ten million. */
static const float NEGLIGIBLE_LOG = -30;

void sampler_init(struct sampler *s, struct sampling settings, int vocab_size, const int32_t *prompt,
                  size_t n_prompt)
{
    *s = (struct sampler){settings, {settings.seed}, vocab_size, NULL};
    s->random.state = random_bits(&s->random); /* so that neighbouring seeds share nothing */
    if (settings.presence_penalty == 0 && settings.frequency_penalty == 0 && settings.repetition_penalty == 1)
        return;
    s->uses = xcalloc((size_t)vocab_size, sizeof *s->uses);
    for (size_t i = 0; i < n_prompt; i++)
        s->uses[prompt[i]] = 1;
}

void sampler_free(struct sampler *s)
{
    free(s->uses);
    s->uses = NULL;
}

static void adjust(const struct sampler *s, float *logits)
{
    const struct sampling *o = &s->settings;
    for (size_t i = 0; i < o->n_biases; i++)
        logits[o->biases[i].id] += o->biases[i].value;
    for (int id = 0; s->uses && id < s->vocab_size; id++) {
        if (!s->uses[id])
            continue;
        logits[id] = logits[id] > 0 ? logits[id] / o->repetition_penalty : logits[id] * o->repetition_penalty;
        const int32_t n_generated = s->uses[id] / 2;
        if (n_generated)
            logits[id] -= o->presence_penalty + o->frequency_penalty * (float)n_generated;
    }
}

static struct scored_token find_best(const float *logits, int n)
{
    struct scored_token best = {-1, -INFINITY};
    for (int id = 0; id < n; id++)
        if (__builtin_expect(logits[id] > best.value, 0))
            best = (struct scored_token){id, logits[id]};
    return best;
}

static bool ranks_above(struct scored_token a, struct scored_token b)
{
    return a.value > b.value || (a.value == b.value && a.id < b.id);
}

static void sift_down(struct scored_token *heap, int n, int at)
{
    const struct scored_token sinking = heap[at];
    for (int child; (child = 2 * at + 1) < n; at = child) {
        child += child + 1 < n && ranks_above(heap[child + 1], heap[child]);
        if (!ranks_above(heap[child], sinking))
            break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

/* Moves the best tokens to the end of the list, until there are `most` or they weigh `enough`, and returns
 * their number. A heap sorts only as far as it is asked to. */
static int keep_best(struct scored_token *list, int n, int most, double enough)
{
    for (int at = n / 2; at-- > 0;)
        sift_down(list, n, at);
    int left = n;
    double weight = 0;
    do {
        const struct scored_token best = list[0];
        list[0] = list[--left];
        sift_down(list, left, 0);
        list[left] = best;
        weight += best.value;
    } while (left > 0 && n - left < most && weight < enough);
    return n - left;
}

static double total_weight(const struct scored_token *list, int n, float least)
{
    double total = 0;
    for (int i = 0; i < n; i++)
        total += list[i].value >= least ? list[i].value : 0;
    return total;
}

static int32_t draw(struct sampler *s, const float *logits, struct scored_token best,
                    struct scored_token *list)
{
    const struct sampling *o = &s->settings;
    int n = 0;
    for (int id = 0; id < s->vocab_size; id++)
        if (logits[id] - best.value > NEGLIGIBLE_LOG * o->temperature)
            list[n++] = (struct scored_token){id, logits[id]};
    /* Top-k goes by logits, since close ones can round to one weight. */
    if (o->top_k > 0 && o->top_k < n) {
        list += n - keep_best(list, n, o->top_k, INFINITY);
        n = o->top_k;
    }
    for (int i = 0; i < n; i++)
        list[i].value = expf((list[i].value - best.value) / o->temperature);
    if (o->top_p < 1 && n > 0) {
        const int kept = keep_best(list, n, n, o->top_p * total_weight(list, n, 0));
        list += n - kept;
        n = kept;
    }
    double point = random_unit(&s->random) * total_weight(list, n, o->min_p); /* the best weighs 1 */
    for (int i = 0; i < n; i++)
        if (list[i].value >= o->min_p && (point -= list[i].value) < 0)
            return list[i].id;
    return best.id;
}

int32_t sampler_choose(struct sampler *s, float *logits, struct scored_token *scratch)
{
    adjust(s, logits);
    const struct scored_token best = find_best(logits, s->vocab_size);
    if (best.id < 0)
        return -1;
    const int32_t id =
        s->settings.temperature < GREEDY_TEMPERATURE ? best.id : draw(s, logits, best, scratch);
    if (s->uses)
        s->uses[id] += 2;
    return id;
}

bool logits_are_finite(const float *logits, int n)
{
    uint32_t carries = 0; /* an exponent of all ones overflows into the sign */
    for (int i = 0; i < n; i++)
        carries |= (f32_bits(logits[i]) & 0x7F800000) + 0x00800000;
    return carries >> 31 == 0;
}

double logits_normalizer(const float *logits, int n)
{
    const float largest = find_best(logits, n).value;
    double sum = 0;
    for (int i = 0; i < n; i++)
        if (logits[i] - largest > NEGLIGIBLE_LOG)
            sum += expf(logits[i] - largest);
    return largest + log(sum);
}

void logits_top(struct scored_token *top, int k, const float *logits, int n)
{
    for (int id = 0, count = 0; k > 0 && id < n; id++) {
        if (count == k && logits[id] <= top[k - 1].value)
            continue;
        int at = count < k ? count++ : k - 1;
        for (; at > 0 && top[at - 1].value < logits[id]; at--)
            top[at] = top[at - 1];
        top[at] = (struct scored_token){id, logits[id]};
    }
}
