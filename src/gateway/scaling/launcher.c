#include "gateway/scaling/launcher.h"

#include <math.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "gateway/scaling/launch.h"
#include "net/metrics.h"

static bool is_live(const struct launch_record *r)
{
    return r->shown.state != LAUNCH_ENDED;
}

bool launcher_can_start(const struct launcher *l, const char *pool, const char *version)
{
    return l->gateway->state_dir && recipe_for(l->section, pool, version).start;
}

static void choose_slot(struct particulars *place, const struct recipe *recipe, int slot)
{
    place->slot = slot;
    place->port = recipe->first_port ? recipe->first_port + slot : 0;
}

/* A worker that a flag or the config lists has a place too, if it is at that place's URL. */
static const struct replica *replica_in(const struct launcher *l, const struct recipe *recipe,
                                        const struct particulars *place)
{
    struct error unknown;
    char *url = recipe->url ? recipe_fill(recipe->url, place, &unknown) : NULL;
    const struct replica *there = url ? fleet_find(&l->gateway->fleet, url) : NULL;
    free(url);
    return there;
}

static bool is_taken(const struct launcher *l, const struct recipe *recipe, const struct particulars *place)
{
    for (size_t i = 0; i < l->n_records; i++)
        if (is_live(l->records[i]) && l->records[i]->slot == place->slot &&
            strcmp(l->records[i]->host, place->host) == 0)
            return true;
    const struct replica *there = replica_in(l, recipe, place);
    return there && !there->is_leaving;
}

/* When a replica last failed on the host; and when one last failed to start in that very slot. */
static void find_faults(const struct launcher *l, const struct particulars *place, double *host_s,
                        double *slot_s)
{
    *host_s = *slot_s = 0;
    for (size_t i = 0; i < l->n_records; i++) {
        const struct launch_record *r = l->records[i];
        if (r->shown.fault == LAUNCH_NO_FAULT || strcmp(r->host, place->host) != 0)
            continue;
        *host_s = fmax(*host_s, r->since_s);
        if (r->shown.fault == LAUNCH_NEVER_READY && r->slot == place->slot)
            *slot_s = fmax(*slot_s, r->since_s);
    }
}

/* Returns the number of free places. The best is the lowest slot of the emptiest host; but those with faults
 * come last, or a broken host, or a port that is in use, would be tried for ever. */
static int find_places(const struct launcher *l, const char *pool, const char *version,
                       struct particulars *best)
{
    const struct recipe recipe = recipe_for(l->section, pool, version);
    int n_free = 0, most_free = 0;
    double best_host_s = INFINITY;
    for (size_t h = 0; h < recipe_count_hosts(&recipe) && recipe.start; h++) {
        struct particulars place = {.pool = pool, .version = version, .host = recipe_host(&recipe, h)},
                           chosen = place;
        int n_here = 0;
        double host_s = 0, slot_s, best_slot_s = INFINITY;
        for (int slot = 0; slot < recipe.n_slots; slot++) {
            choose_slot(&place, &recipe, slot);
            if (is_taken(l, &recipe, &place))
                continue;
            n_here++;
            find_faults(l, &place, &host_s, &slot_s);
            if (slot_s < best_slot_s) {
                chosen = place;
                best_slot_s = slot_s;
            }
        }
        if (n_here > 0 && (host_s < best_host_s || (host_s == best_host_s && n_here > most_free))) {
            *best = chosen;
            best_host_s = host_s;
            most_free = n_here;
        }
        n_free += n_here;
    }
    return n_free;
}

int launcher_room(const struct launcher *l, const char *pool, const char *version)
{
    struct particulars unused;
    return find_places(l, pool, version, &unused);
}

/* 0 if there is none. Another program may take it first, and then the start fails and is tried again. */
static int free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;
    const bool ok = bind(fd, (struct sockaddr *)&address, length) == 0 &&
                    getsockname(fd, (struct sockaddr *)&address, &length) == 0;
    close(fd);
    return ok ? ntohs(address.sin_port) : 0;
}

static enum pool_kind pool_named(const char *name)
{
    enum pool_kind pool = 0;
    while (pool < N_POOLS && strcmp(pool_names[pool], name) != 0)
        pool++;
    return pool;
}

static void save(struct launcher *l)
{
    struct error err;
    if (l->is_unsaved && !launch_store_save(l, &err) && !l->has_warned)
        log_warning("%s; after a restart the gateway may not find its replicas", err.message);
    l->has_warned = l->is_unsaved;
}

int64_t launcher_start(struct launcher *l, const char *pool, const char *version, const char *reason,
                       struct error *err)
{
    struct particulars place = {0};
    if (!version_check_name(version, err))
        return 0;
    if (pool_named(pool) == N_POOLS || !launcher_can_start(l, pool, version))
        return error_set(err, ERR_USAGE, "the config's launcher has no start command for %s %s", pool,
                         version);
    if (find_places(l, pool, version, &place) == 0)
        return error_set(err, ERR_NO_ROOM, "every slot of the launcher's hosts is taken");
    struct launch_record *r = launch_new(l, ++l->last_id, pool_named(pool), version, place.host);
    r->slot = place.slot;
    r->port = place.port ? place.port : free_port();
    if (!launch_start(l, r, reason, err)) {
        launch_files_remove(l, r->shown.id);
        launch_free(l->records[--l->n_records]);
        return 0;
    }
    return r->shown.id;
}

static struct launch_record *record_at(const struct launcher *l, const char *url)
{
    const struct replica *replica = fleet_find(&l->gateway->fleet, url);
    for (size_t i = 0; i < l->n_records && replica; i++)
        if (is_live(l->records[i]) && l->records[i]->replica_id == replica->id)
            return l->records[i];
    return NULL;
}

/* One that another has started is the launcher's to stop only in one of its own places. */
static bool find_place_of(const struct launcher *l, const struct replica *replica, struct particulars *place)
{
    *place = (struct particulars){.pool = pool_names[replica->pool], .version = replica->version};
    const struct recipe recipe = recipe_for(l->section, place->pool, place->version);
    for (size_t h = 0; h < recipe_count_hosts(&recipe) && recipe.url; h++) {
        place->host = recipe_host(&recipe, h);
        const bool may_be_there = !strstr(recipe.url, "{host}") || strcasestr(replica->url, place->host);
        for (int slot = 0; slot < recipe.n_slots && may_be_there; slot++) {
            choose_slot(place, &recipe, slot);
            if (replica_in(l, &recipe, place) == replica)
                return true;
        }
    }
    return false;
}

bool launcher_can_stop(const struct launcher *l, const char *url)
{
    const struct replica *replica = fleet_find(&l->gateway->fleet, url);
    if (!replica || !l->gateway->state_dir || record_at(l, url))
        return record_at(l, url) != NULL;
    const json_t *stop = recipe_for(l->section, pool_names[replica->pool], replica->version).stop;
    struct particulars values;
    if (!stop || !find_place_of(l, replica, &values))
        return false;
    values.url = replica->url;
    struct error unknown;
    char **arguments = recipe_fill_command(stop, &values, &unknown);
    const bool can = arguments != NULL;
    recipe_free_command(arguments);
    return can;
}

int64_t launcher_retire(struct launcher *l, const char *url, const char *reason, struct error *err)
{
    if (!launcher_can_stop(l, url))
        return error_set(err, ERR_USAGE, "the gateway did not start %.200s, and cannot stop it", url);
    struct launch_record *r = record_at(l, url);
    if (!r) {
        const struct replica *replica = fleet_find(&l->gateway->fleet, url);
        struct particulars place;
        find_place_of(l, replica, &place);
        r = launch_new(l, ++l->last_id, replica->pool, replica->version, place.host);
        launch_set_url(r, replica->url);
        r->slot = place.slot;
        r->port = place.port;
        r->replica_id = replica->id;
        r->has_run = true;
    }
    launch_retire(l, r, reason);
    save(l);
    return r->shown.id;
}

static struct launch_record *record_of(const struct launcher *l, int64_t id)
{
    for (size_t i = 0; i < l->n_records; i++)
        if (l->records[i]->shown.id == id)
            return l->records[i];
    return NULL;
}

void launcher_cancel(struct launcher *l, int64_t id, const char *reason)
{
    struct launch_record *r = record_of(l, id);
    if (r)
        launch_retire(l, r, reason);
    save(l);
}

size_t launcher_count(const struct launcher *l)
{
    return l->n_records;
}

const struct launch *launcher_at(const struct launcher *l, size_t index)
{
    return &l->records[index]->shown;
}

const struct launch *launcher_find(const struct launcher *l, int64_t id)
{
    const struct launch_record *r = record_of(l, id);
    return r ? &r->shown : NULL;
}

void launcher_steer(struct launcher *l, const char *stable_version, bool is_rolling_out)
{
    snprintf(l->stable_version, sizeof l->stable_version, "%s", stable_version ? stable_version : "");
    l->is_rolling_out = is_rolling_out;
}

const char *launcher_stable_version(const struct launcher *l)
{
    return *l->stable_version ? l->stable_version : NULL;
}

bool launcher_is_rolling_out(const struct launcher *l)
{
    return l->is_rolling_out;
}

void launcher_watch(struct launcher *l, void (*on_news)(void *context, const struct launch *launch),
                    void *context)
{
    l->on_news = on_news;
    l->news_context = context;
}

static void *open_launcher(struct gateway *g, struct error *err)
{
    (void)err;
    struct launcher *l = xcalloc(1, sizeof *l);
    l->gateway = g;
    l->lock = -1;
    return l;
}

static void close_launcher(void *self)
{
    struct launcher *l = self;
    save(l);
    for (size_t i = 0; i < l->n_records; i++)
        launch_free(l->records[i]);
    if (l->lock >= 0)
        close(l->lock);
    free(l->records);
    free(l);
}

static void check_config(void *self, const struct json_fields *root)
{
    (void)self;
    const struct json_fields section = json_field_object(root, "launcher");
    recipes_check(&section);
}

static void apply_config(void *self, const struct json_fields *root)
{
    struct launcher *l = self;
    l->section = json_member(root->object, "launcher");
}

/* Those that ended longest ago go first. */
static void forget_old(struct launcher *l)
{
    size_t n_ended = 0, oldest = 0;
    for (size_t i = 0; i < l->n_records; i++)
        if (!is_live(l->records[i]) &&
            (n_ended++ == 0 || l->records[i]->since_s < l->records[oldest]->since_s))
            oldest = i;
    if (n_ended <= MAX_ENDED_LAUNCHES)
        return;
    launch_files_remove(l, l->records[oldest]->shown.id);
    launch_free(l->records[oldest]);
    memmove(l->records + oldest, l->records + oldest + 1,
            (--l->n_records - oldest) * sizeof(struct launch_record *));
}

static void tick(void *self, double now_s)
{
    struct launcher *l = self;
    for (size_t i = 0; i < l->n_records; i++)
        launch_advance(l, l->records[i], now_s);
    forget_old(l);
    save(l);
}

static bool start(void *self, struct error *err)
{
    struct launcher *l = self;
    if (!launch_store_load(l, err))
        return false;
    if (l->lock >= 0)
        launch_files_sweep(l);
    tick(l, clock_seconds());
    return true;
}

/* The gateway's requests have ended by now, so whatever is to go has drained. */
static bool is_busy(void *self)
{
    struct launcher *l = self;
    bool is = false;
    for (size_t i = 0; i < l->n_records; i++) {
        struct launch_record *r = l->records[i];
        if (is_live(r) && launch_recipe(l, r).stops_on_exit)
            launch_retire(l, r, "the gateway is stopping");
        is = is || r->shown.state == LAUNCH_DRAINING || r->shown.state == LAUNCH_STOPPING;
    }
    return is;
}

static json_t *status(void *self)
{
    const struct launcher *l = self;
    if (!l->section && l->n_records == 0)
        return NULL;
    json_t *list = json_array();
    for (size_t i = 0; i < l->n_records; i++) {
        const struct launch_record *r = l->records[i];
        const struct launch *s = &r->shown;
        json_array_append_new(
            list,
            json_pack("{s:I, s:s, s:s, s:s?, s:s, s:s?, s:s, s:f, s:s, s:s?, s:o?}", "id", (json_int_t)s->id,
                      "pool", s->pool, "version", s->version, "url", s->url, "state",
                      launch_state_names[s->state], "fault", s->fault ? launch_fault_names[s->fault] : NULL,
                      "reason", s->reason, "began", s->began_s, "host", r->host, "job", r->job, "pid",
                      r->command.session && !r->command.has_exited ? json_integer(r->command.session)
                                                                   : NULL));
    }
    return json_pack("{s:o}", "launches", list);
}

static void write_metrics(void *self, struct buffer *out)
{
    static const char launches[] = "cairn_gateway_launches", starts[] = "cairn_gateway_launch_starts_total",
                      faults[] = "cairn_gateway_launch_faults_total";
    const struct launcher *l = self;
    int counts[N_POOLS][LAUNCH_ENDED + 1] = {0};
    for (size_t i = 0; i < l->n_records; i++)
        counts[l->records[i]->pool][l->records[i]->shown.state]++;
    metrics_family(out, launches, "gauge", "Replicas that the gateway has started, and not yet stopped.");
    for (int pool = 0; pool < N_POOLS; pool++)
        for (int state = 0; state < LAUNCH_ENDED; state++)
            metrics_sample(
                out, launches,
                (const char *const[]){"pool", pool_names[pool], "state", launch_state_names[state], NULL},
                counts[pool][state]);
    metrics_family(out, starts, "counter", "Start commands that have been run.");
    for (int pool = 0; pool < N_POOLS; pool++)
        metrics_sample(out, starts, (const char *const[]){"pool", pool_names[pool], NULL},
                       (double)l->n_starts[pool]);
    metrics_family(out, faults, "counter", "Launches that never became ready, or died.");
    for (int pool = 0; pool < N_POOLS; pool++)
        for (int fault = LAUNCH_NEVER_READY; fault <= LAUNCH_DIED; fault++)
            metrics_sample(
                out, faults,
                (const char *const[]){"pool", pool_names[pool], "fault", launch_fault_names[fault], NULL},
                (double)l->n_faults[pool][fault]);
    metrics_counter(out, "cairn_gateway_launch_failed_stops_total",
                    "Launches whose stop command failed, and which may have been left running.",
                    (double)l->n_failed_stops);
}

const struct gateway_part launcher_part = {
    .name = "launcher",
    .config_keys = (const char *const[]){"launcher", NULL},
    .open = open_launcher,
    .close = close_launcher,
    .check_config = check_config,
    .apply_config = apply_config,
    .start = start,
    .tick = tick,
    .is_busy = is_busy,
    .status = status,
    .write_metrics = write_metrics,
};
