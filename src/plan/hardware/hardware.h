/* Hardware as data: what one device holds and can do, and the links that join many. A description is built
 * in, read from a user's file (docs/hardware.md), or measured on this machine. It is plain data, and may be
 * copied. Rates are peaks: a multiply-add is two operations, and a link is counted in one direction. */
#pragma once

#include "backend/ascend/fusions.h"
#include "backend/backend.h"
#include "base/json.h"
#include "base/layout.h"

enum { HARDWARE_VERSION = 1, MAX_LINK_TIERS = 6 };

/* Cairn does not run on a GPU. They are described for comparison. */
enum hardware_kind { HARDWARE_CPU, HARDWARE_ASCEND, HARDWARE_GPU };

/* Dense matrix products in each type, and then the vector units. The first four are enum arithmetic. */
enum hardware_rate {
    RATE_F32 = IN_F32,
    RATE_BF16 = IN_BF16,
    RATE_I16 = IN_I16,
    RATE_I8 = IN_I8,
    RATE_FP8,
    RATE_FP4,
    RATE_VECTOR_F32,
    RATE_VECTOR_BF16,
    RATES
};

/* It joins devices 0 to span - 1, the next `span`, and so on. Each tier's span is a multiple of the one
 * before, and the last is INT_MAX. */
struct link_tier {
    char name[48];
    int span;
    double bytes_per_s;      /* for each device, in all */
    double mesh_bytes_per_s; /* the part of that which is a full mesh: an equal link to each other device */
    double latency_s;
};

/* What real kernels make of the peaks. Each kind of device has one set, which a file may override. */
struct efficiency {
    double compute, memory, links;           /* fractions */
    double matrix_s, vector_s, collective_s; /* the fixed cost of each launch */
};

struct hardware {
    char name[64], title[128]; /* "ascend-a3"; "Ascend A3 (910C) die, 752T card". Both are UTF-8 */
    enum hardware_kind kind;
    enum ascend_chip chip; /* only for Ascend */
    bool is_local;         /* it was measured on this machine just now */

    uint64_t memory_bytes; /* as advertised, or installed */
    uint64_t usable_bytes; /* what a process can take of it: plan with this one */
    double bytes_per_s;
    double operations_per_s[RATES]; /* 0 for a type that it lacks; see hardware_rate */

    int node_devices;
    int n_tiers; /* at least one */
    struct link_tier tiers[MAX_LINK_TIERS];
    struct efficiency efficiency;

    /* Only for CPUs, where a device is a whole host until hardware_share divides it. */
    int n_cores, n_domains;  /* physical cores; NUMA domains */
    double disk_bytes_per_s; /* of reads that bypass the page cache; 0 if it is not known */
    char disk_note[192];     /* for `local`: what was read, or why nothing could be */
};

/* Where `local` looks. */
struct local_options {
    const char *root;   /* as in base/machine.h; NULL is "" */
    const char *folder; /* the model's, or one on the disk where it would lie; NULL for the current one */
    int n_threads;      /* 0 for every core */
};

/* `name` is "local", a built-in's name, or a file's path. */
bool hardware_find(const char *name, struct local_options local, struct hardware *out, struct error *err);

/* Takes a second or two. A disk that cannot be measured is no failure: `disk_note` says why. */
bool hardware_measure(struct local_options local, struct hardware *out, struct error *err);

size_t hardware_builtin_count(void);
struct hardware hardware_builtin(size_t index);

/* A table of the built-ins, for people. */
void hardware_list(struct buffer *out);

/* A new reference to the description in the format of a user's file, which reads back as the same. */
json_t *hardware_json(const struct hardware *h);

const char *hardware_kind_name(enum hardware_kind kind); /* "cpu", "ascend" or "gpu" */

/* Never 0: a type that the device lacks runs at the rate of the wider one to which it would be converted. */
double hardware_rate(const struct hardware *h, enum hardware_rate rate);

/* One rank's part of a CPU host that runs `n_ranks`: of its memory, bandwidth, cores, rates and disk. Those
 * ranks become a node, joined by shared memory. Any other kind of device comes back as it is. */
struct hardware hardware_share(const struct hardware *host, int n_ranks);

/* What a group's traffic crosses, if rank r is on device r. No efficiency has been applied. */
struct crossing {
    int tier;                      /* the outermost; -1 for a group of one, whose rates are infinite */
    double bytes_per_s, latency_s; /* there, for each rank. In a mesh only the links to its peers count */

    /* A collective may first work among near ranks, and so send less across the outermost tier. */
    int n_near;              /* the most ranks of the group that the inner tiers join; at least 1 */
    double near_bytes_per_s; /* among those; infinite if n_near is 1 */
};

struct crossing hardware_crossing(const struct hardware *h, struct rank_group group);
