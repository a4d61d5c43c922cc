#include "plan/planner/advice.h"

#include "base/units.h"

static void advise_quantizing(json_t *list, const struct planner *own, const struct verdict *best,
                              enum quantization to)
{
    static const double NOTABLE_GAIN = 1.15;
    struct question q = own->q;
    q.device.quantization = to;
    struct planner *p = to > own->q.device.quantization ? planner_open(&q, &(struct error){0}) : NULL;
    if (!p)
        return;
    struct verdict v = planner_judge(p, &best->layout, DUTY_BOTH, true);
    const double gain = v.holds && best->holds ? best->forecast.tpot.likely_s / v.forecast.tpot.likely_s : 0;
    const char *flag = to == QUANTIZE_Q4 ? "--quantize q4" : "--quantize q8";
    const char *price = to == QUANTIZE_Q4 ? "much accuracy" : "a little accuracy";
    if (v.fits && !best->fits)
        json_array_append_new(list,
                              json_sprintf("With %s all the weights stay in memory, in %s. That costs %s.",
                                           flag, format_bytes(v.weight_bytes).text, price));
    else if (gain > NOTABLE_GAIN)
        json_array_append_new(
            list, json_sprintf("With %s decoding is likely to be %.1f times as fast. That costs %s.", flag,
                               gain, price));
    else
        json_array_append_new(list, json_sprintf("There is little to gain from %s.", flag));
    verdict_free(&v);
    planner_close(p);
}

static json_t *streaming_advice(const struct planner *p, const struct verdict *best)
{
    const struct budget *b = &best->allotment.budget;
    const struct hardware *h = &p->q.hardware;
    if (!best->starts)
        return json_string(
            p->q.device.streaming == STREAMING_OFF
                ? "The weights do not fit, and --streaming off forbids reading them from the disk."
                : "The model needs more memory than this machine has, even if streaming reads its weights "
                  "from the disk.");
    if (!b->streams_weights)
        return json_string("All the weights fit in memory, so there is no need for streaming.");
    return json_sprintf(
        "The weights do not fit, so cairn will be streaming them: a rank reads about %s for each token, "
        "from a disk that %s %s/s.",
        format_bytes(b->fullest.token_read_bytes).text, h->disk_bytes_per_s > 0 ? "gave" : "is taken to give",
        format_bytes((uint64_t)assumed_disk_rate(h)).text);
}

static json_t *numa_advice(struct planner *p, const struct verdict *best)
{
    const int n_domains = p->q.hardware.n_domains;
    if (n_domains <= 1)
        return json_string("This machine has one NUMA domain, so one rank with all the cores is best.");
    if (layout_ranks(&best->layout) == n_domains)
        return json_sprintf("This is one rank for each of the %d NUMA domains, which is best.", n_domains);
    struct verdicts all = search_all(p, n_domains);
    json_t *text =
        all.count && all.list->holds
            ? json_sprintf(
                  "This machine has %d NUMA domains. Give each a rank, so that no weight is read from "
                  "another's memory: %s.",
                  n_domains, layout_flags(&all.list->layout).text)
            : json_sprintf("This machine has %d NUMA domains, but no layout of one rank for each fits.",
                           n_domains);
    verdicts_free(&all);
    return text;
}

json_t *find_advice(struct planner *p, const struct verdict *best)
{
    json_t *list = json_array();
    json_array_append_new(list, streaming_advice(p, best));
    advise_quantizing(list, p, best, QUANTIZE_Q8);
    advise_quantizing(list, p, best, QUANTIZE_Q4);
    json_array_append_new(list, numa_advice(p, best));
    return list;
}
