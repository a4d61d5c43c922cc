#include "gateway/scaling/rules.h"

#include "gateway/part.h"

#define RULES                                                                                  \
    "min", "max", "requests", "queue", "cache", "first_token", "between_tokens", "grow_after", \
        "shrink_after", "start_time", "retry_after"

enum { DAY_S = 86400 };

/* One prompt keeps a prefill replica busy, so any others wait for it although they have seats. */
#define PREFILL_REQUESTS 2

static void read_rules(struct scaling_rules *r, const struct json_fields *f)
{
    r->min = (int)json_field_int(f, "min", r->min, 0, MAX_REPLICAS);
    r->max = (int)json_field_int(f, "max", r->max, 0, MAX_REPLICAS);
    r->requests = json_field_number(f, "requests", r->requests, 0.01, 1e6);
    r->queue = json_field_number(f, "queue", r->queue, 0.01, 1e6);
    r->cache = json_field_number(f, "cache", r->cache, 0.01, 1);
    r->first_token_s = json_field_number(f, "first_token", r->first_token_s, 0, DAY_S);
    r->between_tokens_s = json_field_number(f, "between_tokens", r->between_tokens_s, 0, DAY_S);
    r->grow_after_s = json_field_number(f, "grow_after", r->grow_after_s, 0.1, DAY_S);
    r->shrink_after_s = json_field_number(f, "shrink_after", r->shrink_after_s, 0.1, DAY_S);
    r->start_s = json_field_number(f, "start_time", r->start_s, 0, DAY_S);
    r->retry_after_s = json_field_number(f, "retry_after", r->retry_after_s, 0.01, DAY_S);
}

struct scaling_settings scaling_settings_read(const struct json_fields *root)
{
    const struct json_fields all = json_field_object(root, "scaling"),
                             pools = json_field_object(&all, "pools");
    config_refuse_unknown(&all, (const char *const[]){RULES, "version", "pools", NULL});
    config_refuse_unknown(&pools, pool_names);
    struct scaling_settings s = {.version = config_read_version(&all, "version")};

    for (int pool = 0; pool < N_POOLS; pool++) {
        const struct json_fields own = json_field_object(&pools, pool_names[pool]);
        config_refuse_unknown(&own, (const char *const[]){RULES, NULL});
        struct scaling_rules *r = &s.rules[pool];
        *r = (struct scaling_rules){.min = 1,
                                    .max = MAX_REPLICAS,
                                    .requests = pool == POOL_PREFILL ? PREFILL_REQUESTS : 0,
                                    .queue = 2,
                                    .cache = 0.75,
                                    .grow_after_s = 30,
                                    .shrink_after_s = 600,
                                    .retry_after_s = 10};
        read_rules(r, &all);
        read_rules(r, &own);
        s.scales[pool] = pools.object ? own.object != NULL : all.object && pool == POOL_PLAIN;
        const struct json_fields *named = own.object ? &own : &all;
        if (s.scales[pool] && !json_member(own.object, "max") && !json_member(all.object, "max"))
            json_field_fail(named, "max", "is missing: say how many replicas the pool may have");
        if (s.scales[pool] && r->min > r->max)
            json_field_fail(named, "max", "is %d, which is less than min, %d", r->max, r->min);
    }
    return s;
}
