/* The format of a description, read and written. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/spelling.h"
#include "base/stored_format.h"
#include "base/utf8.h"
#include "plan/hardware/parts.h"
#include "plan/hardware/units.h"

enum {
    MOST_DEVICES = 1 << 20,
    MOST_CORES = 1 << 16,
    FILE_TIERS = MAX_LINK_TIERS - 1 /* see hardware_share */
};

static const char *const kind_names[] = {"cpu", "ascend", "gpu", NULL};
static const char *const chip_names[] = {"a2", "a3", "950pr", "950dt", NULL}; /* by their bits */
static const char *const rate_names[RATES + 1] = {[RATE_F32] = "f32",
                                                  [RATE_BF16] = "bf16",
                                                  [RATE_I16] = "int16",
                                                  [RATE_I8] = "int8",
                                                  [RATE_FP8] = "fp8",
                                                  [RATE_FP4] = "fp4",
                                                  [RATE_VECTOR_F32] = "vector_f32",
                                                  [RATE_VECTOR_BF16] = "vector_bf16"};

const char *hardware_kind_name(enum hardware_kind kind)
{
    return kind_names[kind];
}

/* docs/hardware.md says where each comes from. */
static struct efficiency usual_efficiency(const struct hardware *h)
{
    if (h->kind == HARDWARE_CPU)
        return (struct efficiency){0.4, 0.6, 0.7, 5e-6, 2e-6, 5e-6};
    if (h->kind == HARDWARE_GPU)
        return (struct efficiency){0.7, 0.8, 0.7, 5e-6, 2e-6, 10e-6};
    if (h->chip & CHIP_950)
        return (struct efficiency){0.9, 0.8, 0.85, 5e-6, 2e-6, 5e-6};
    return (struct efficiency){0.7, 0.6, 0.7, 5e-6, 2e-6, 10e-6};
}

struct hardware hardware_blank_cpu(void)
{
    struct hardware h = {.kind = HARDWARE_CPU,
                         .node_devices = 1,
                         .n_tiers = 1,
                         .tiers = {{"assumed network", INT_MAX, 10e9 / 8, 0, 30e-6}},
                         .n_domains = 1};
    h.efficiency = usual_efficiency(&h);
    return h;
}

void hardware_copy_text(char *to, size_t size_bytes, const char *text)
{
    struct buffer clean = {0};
    utf8_add_printable(&clean, text, strlen(text));
    const size_t length = utf8_valid_length(buffer_text(&clean), MIN(clean.length, size_bytes - 1));
    snprintf(to, length + 1, "%s", buffer_text(&clean));
    for (char *blank = to; (blank = strpbrk(blank, "\t\n"));)
        *blank = ' ';
    buffer_free(&clean);
}

static void add_names(struct buffer *out, const char *const *names)
{
    for (int i = 0; names[i]; i++)
        buffer_printf(out, "%s%s", !i ? "" : names[i + 1] ? ", " : " and ", names[i]);
}

/* Any object may have a "comment", since JSON has no other place for one. */
static void refuse_others(const struct json_fields *f, const char *const *known)
{
    json_t *object = (json_t *)f->object;
    for (void *at = json_object_iter(object); at && *f->ok; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at), *const *name = known;
        char shown[64];
        hardware_copy_text(shown, sizeof shown, key);
        struct spelling guess = spelling_start(shown, strlen(shown));
        for (; *name && strcmp(*name, key) != 0; name++)
            spelling_consider(&guess, *name);
        if (*name || strcmp(key, "comment") == 0)
            continue;
        struct buffer advice = {0};
        if (guess.best)
            buffer_printf(&advice, " (did you mean %s?)", guess.best);
        buffer_add_text(&advice, "; the fields are ");
        add_names(&advice, known);
        json_field_fail(f, shown, "is not a field%s", advice.data);
        buffer_free(&advice);
    }
}

static bool has(const struct json_fields *f, const char *key)
{
    return json_member(f->object, key) != NULL;
}

static void require(const struct json_fields *f, const char *key, const char *example)
{
    if (!has(f, key))
        json_field_fail(f, key, "is missing; add one such as \"%s\": %s", key, example);
}

static void read_text(const struct json_fields *f, const char *key, char *to, size_t size_bytes)
{
    const char *text = json_field_string(f, key, NULL);
    if (!text)
        return;
    hardware_copy_text(to, size_bytes, text);
    if (!*to || !json_is_text(json_member(f->object, key), to))
        json_field_fail(f, key, "must be one line of 1 to %zu bytes", size_bytes - 1);
}

static int read_choice(const struct json_fields *f, const char *key, int fallback, const char *const *names)
{
    const bool is_given = has(f, key);
    const char *typed = json_string_value(json_member(f->object, key));
    for (int i = 0; typed && names[i]; i++)
        if (strcasecmp(typed, names[i]) == 0)
            return i;
    if (is_given ? !typed : fallback < 0) {
        struct buffer list = {0};
        add_names(&list, names);
        json_field_fail(f, key, "%s; the choices are %s", is_given ? "must be a string" : "is missing",
                        list.data);
        buffer_free(&list);
    }
    return json_field_choice(f, key, MAX(fallback, 0), names);
}

static int chip_index(enum ascend_chip chip)
{
    return __builtin_ffs((int)chip) - 1;
}

static void read_kind(const struct json_fields *f, const struct hardware *base, struct hardware *h)
{
    const enum hardware_kind kind = read_choice(f, "kind", base ? (int)base->kind : -1, kind_names);
    if (base && kind != base->kind)
        json_field_fail(f, "kind", "is %s, but that of the base is %s; leave out one of them",
                        kind_names[kind], kind_names[base->kind]);
    *h = base ? *base : kind == HARDWARE_CPU ? hardware_blank_cpu() : (struct hardware){.kind = kind};
    if (kind == HARDWARE_ASCEND)
        h->chip = 1 << read_choice(f, "chip", chip_index(h->chip), chip_names);
    else if (has(f, "chip"))
        json_field_fail(f, "chip", "is only for the kind ascend");
    if (!base || h->chip != base->chip)
        h->efficiency = usual_efficiency(h);
}

static void read_memory(const struct json_fields *f, struct hardware *h)
{
    if (!h->memory_bytes) {
        require(f, "memory", "\"64 GiB\"");
        require(f, "bandwidth", "\"1.6 TB/s\"");
    }
    if (has(f, "memory"))
        h->usable_bytes = h->memory_bytes = (uint64_t)quantity_field(f, "memory", QUANTITY_SIZE, 0);
    h->usable_bytes = (uint64_t)quantity_field(f, "usable_memory", QUANTITY_SIZE, (double)h->usable_bytes);
    /* Vendors advertise gibibytes as "GB", so a little more than that figure can be right. */
    if ((double)h->usable_bytes > 1.1 * (double)h->memory_bytes)
        json_field_fail(f, "usable_memory", "is more than memory, which is %s; lower it, or raise that",
                        quantity_format(QUANTITY_SIZE, (double)h->memory_bytes).text);
    h->bytes_per_s = quantity_field(f, "bandwidth", QUANTITY_BANDWIDTH, h->bytes_per_s);
}

static void read_compute(const struct json_fields *f, struct hardware *h)
{
    const struct json_fields compute = json_field_object(f, "compute");
    refuse_others(&compute, rate_names);
    double *rates = h->operations_per_s;
    for (int i = 0; i < RATES; i++)
        rates[i] = json_is_text(json_member(compute.object, rate_names[i]), "none")
                       ? 0
                       : quantity_field(&compute, rate_names[i], QUANTITY_COMPUTE, rates[i]);
    if (rates[RATE_F32] == 0 && rates[RATE_BF16] == 0)
        json_field_fail(f, "compute", "needs bf16 or f32, such as \"compute\": {\"bf16\": \"353.9 TFLOPS\"}");
}

/* `inner_span` is that of the tier before, or 1. */
static struct link_tier read_tier(const struct json_fields *f, size_t index, int inner_span, bool is_last)
{
    refuse_others(f, (const char *const[]){"name", "devices", "bandwidth", "mesh", "latency", NULL});
    struct link_tier t = {0};
    snprintf(t.name, sizeof t.name, "link %d", (int)index + 1);
    read_text(f, "name", t.name, sizeof t.name);
    if (!is_last)
        require(f, "devices", "8");
    t.span = (int)json_field_int(f, "devices", INT_MAX, 2, MOST_DEVICES);
    if (is_last && has(f, "devices"))
        json_field_fail(f, "devices",
                        "cannot be given for the last link, which joins any number; leave it out, "
                        "or add a link for the network beyond");
    if (!is_last && (t.span == inner_span || t.span % inner_span))
        json_field_fail(f, "devices", "is %d, but must be a multiple of the link before it: %d, %d and so on",
                        t.span, 2 * inner_span, 3 * inner_span);
    require(f, "bandwidth", "\"50 GB/s\"");
    t.bytes_per_s = quantity_field(f, "bandwidth", QUANTITY_BANDWIDTH, 0);
    require(f, "latency", "\"5 us\"");
    t.latency_s = quantity_field(f, "latency", QUANTITY_TIME, 0);
    const json_t *mesh = json_member(f->object, "mesh");
    t.mesh_bytes_per_s = json_is_true(mesh)    ? t.bytes_per_s
                         : json_is_false(mesh) ? 0
                                               : quantity_field(f, "mesh", QUANTITY_BANDWIDTH, 0);
    if (t.mesh_bytes_per_s > t.bytes_per_s)
        json_field_fail(f, "mesh",
                        "is more than the link's bandwidth; it must be true, false or a part of that");
    if (is_last && t.mesh_bytes_per_s > 0)
        json_field_fail(f, "mesh",
                        "needs a number of devices; give one, and add a link for the network beyond");
    return t;
}

static void borrow_links(const struct json_fields *f, const char *name, struct hardware *h)
{
    struct hardware lender;
    if (hardware_find_builtin(name, &lender)) {
        h->n_tiers = lender.n_tiers;
        memcpy(h->tiers, lender.tiers, sizeof h->tiers);
        return;
    }
    struct buffer advice = {0};
    hardware_suggest(&advice, name);
    json_field_fail(f, "links", "must be a list of links or a device's name, and %s", advice.data);
    buffer_free(&advice);
}

static void read_links(const struct json_fields *f, struct hardware *h)
{
    const json_t *links = json_member(f->object, "links");
    if (!h->n_tiers)
        require(f, "links", "[{\"bandwidth\": \"50 GB/s\", \"latency\": \"5 us\"}]");
    const size_t n = json_array_size(links);
    if (json_is_string(links)) {
        borrow_links(f, json_string_value(links), h);
    } else if (n >= 1 && n <= FILE_TIERS) {
        memset(h->tiers, 0, sizeof h->tiers);
        h->n_tiers = (int)n;
        for (size_t i = 0; i < n; i++) {
            const struct json_fields link = json_field_item(f, "links", i);
            if (*f->ok)
                h->tiers[i] = read_tier(&link, i, i ? h->tiers[i - 1].span : 1, i == n - 1);
        }
    } else if (links) {
        json_field_fail(f, "links", "must be a list of 1 to %d links, or a device's name", FILE_TIERS);
    }
    const int first_span = h->n_tiers > 1 ? h->tiers[0].span : 1;
    h->node_devices = (int)json_field_int(f, "node_devices", h->node_devices ? h->node_devices : first_span,
                                          1, MOST_DEVICES);
}

static void read_efficiency(const struct json_fields *f, struct efficiency *e)
{
    const struct json_fields shares = json_field_object(f, "efficiency");
    refuse_others(&shares, (const char *const[]){"compute", "memory", "links", NULL});
    e->compute = json_field_number(&shares, "compute", e->compute, 0.01, 1);
    e->memory = json_field_number(&shares, "memory", e->memory, 0.01, 1);
    e->links = json_field_number(&shares, "links", e->links, 0.01, 1);
    const struct json_fields costs = json_field_object(f, "fixed_costs");
    refuse_others(&costs, (const char *const[]){"matrix", "vector", "collective", NULL});
    e->matrix_s = quantity_field(&costs, "matrix", QUANTITY_TIME, e->matrix_s);
    e->vector_s = quantity_field(&costs, "vector", QUANTITY_TIME, e->vector_s);
    e->collective_s = quantity_field(&costs, "collective", QUANTITY_TIME, e->collective_s);
}

static void read_host(const struct json_fields *f, struct hardware *h)
{
    static const char *const fields[] = {"cores", "numa_domains", "disk"};
    if (h->kind != HARDWARE_CPU) {
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            if (has(f, fields[i]))
                json_field_fail(f, fields[i], "is only for the kind cpu");
        return;
    }
    if (!h->n_cores)
        require(f, "cores", "64");
    h->n_cores = (int)json_field_int(f, "cores", h->n_cores, 1, MOST_CORES);
    h->n_domains = (int)json_field_int(f, "numa_domains", MIN(h->n_domains, h->n_cores), 1, h->n_cores);
    h->disk_bytes_per_s = quantity_field(f, "disk", QUANTITY_BANDWIDTH, h->disk_bytes_per_s);
    if (has(f, "disk"))
        h->disk_note[0] = 0;
}

bool hardware_read(const json_t *object, const struct hardware *base, const char *name, struct hardware *out,
                   struct error *err)
{
    static const char *const fields[] = {
        "version",    "base",          "name",      "title",        "kind",         "chip",
        "memory",     "usable_memory", "bandwidth", "compute",      "node_devices", "links",
        "efficiency", "fixed_costs",   "cores",     "numa_domains", "disk",         NULL};
    bool ok = stored_format_check_json("the file", object, "version", HARDWARE_VERSION, err);
    const struct json_fields f = {.object = object, .code = ERR_USAGE, .ok = &ok, .err = err};
    const json_t *version = json_member(object, "version");
    if (version && json_number_value(version) != HARDWARE_VERSION)
        json_field_fail(&f, "version", "must be the number %d, the only format that this cairn reads",
                        HARDWARE_VERSION);
    refuse_others(&f, fields);
    read_kind(&f, base, out);
    out->is_local = false;
    hardware_copy_text(out->name, sizeof out->name, name);
    read_text(&f, "name", out->name, sizeof out->name);
    char *title = base ? xasprintf("%s, after %s", out->name, base->title) : xstrdup(out->name);
    hardware_copy_text(out->title, sizeof out->title, title);
    free(title);
    read_text(&f, "title", out->title, sizeof out->title);
    read_memory(&f, out);
    read_compute(&f, out);
    read_links(&f, out);
    read_efficiency(&f, &out->efficiency);
    read_host(&f, out);
    return ok;
}

static void set_quantity(json_t *object, const char *key, enum quantity kind, double value)
{
    json_object_set_new(object, key, json_string(quantity_format(kind, value).text));
}

static json_t *tier_json(const struct link_tier *t)
{
    json_t *link = json_pack("{ss}", "name", t->name);
    if (t->span != INT_MAX)
        json_object_set_new(link, "devices", json_integer(t->span));
    set_quantity(link, "bandwidth", QUANTITY_BANDWIDTH, t->bytes_per_s);
    if (t->mesh_bytes_per_s == t->bytes_per_s)
        json_object_set_new(link, "mesh", json_true());
    else if (t->mesh_bytes_per_s > 0)
        set_quantity(link, "mesh", QUANTITY_BANDWIDTH, t->mesh_bytes_per_s);
    set_quantity(link, "latency", QUANTITY_TIME, t->latency_s);
    return link;
}

json_t *hardware_json(const struct hardware *h)
{
    json_t *out =
        json_pack("{si ss ss ss ss*}", "version", HARDWARE_VERSION, "name", h->name, "title", h->title,
                  "kind", kind_names[h->kind], "chip", h->chip ? chip_names[chip_index(h->chip)] : NULL);
    set_quantity(out, "memory", QUANTITY_SIZE, (double)h->memory_bytes);
    if (h->usable_bytes != h->memory_bytes)
        set_quantity(out, "usable_memory", QUANTITY_SIZE, (double)h->usable_bytes);
    set_quantity(out, "bandwidth", QUANTITY_BANDWIDTH, h->bytes_per_s);

    json_t *compute = json_object(), *links = json_array(), *costs = json_object();
    for (int i = 0; i < RATES; i++)
        if (h->operations_per_s[i] > 0)
            set_quantity(compute, rate_names[i], QUANTITY_COMPUTE, h->operations_per_s[i]);
    for (int i = 0; i < h->n_tiers; i++)
        json_array_append_new(links, tier_json(&h->tiers[i]));
    const struct efficiency *e = &h->efficiency;
    set_quantity(costs, "matrix", QUANTITY_TIME, e->matrix_s);
    set_quantity(costs, "vector", QUANTITY_TIME, e->vector_s);
    set_quantity(costs, "collective", QUANTITY_TIME, e->collective_s);
    json_object_update_new(out,
                           json_pack("{so si so s{sf sf sf} so}", "compute", compute, "node_devices",
                                     h->node_devices, "links", links, "efficiency", "compute", e->compute,
                                     "memory", e->memory, "links", e->links, "fixed_costs", costs));
    if (h->kind == HARDWARE_CPU)
        json_object_update_new(out, json_pack("{si si}", "cores", h->n_cores, "numa_domains", h->n_domains));
    if (h->disk_bytes_per_s > 0)
        set_quantity(out, "disk", QUANTITY_BANDWIDTH, h->disk_bytes_per_s);
    return out;
}
