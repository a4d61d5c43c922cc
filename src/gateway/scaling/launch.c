#include "gateway/scaling/launch.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "gateway/reason.h"
#include "net/url.h"

#define LONGEST_PAUSE_S 10.0 /* between two runs of `locate` */

enum { STOP_TRIES = 3 };

const char *const launch_state_names[] = {"starting", "running", "draining", "stopping", "ended", NULL};
const char *const launch_fault_names[] = {"none", "never_ready", "died", NULL};

struct launch_record *launch_new(struct launcher *l, int64_t id, enum pool_kind pool, const char *version,
                                 const char *host)
{
    struct launch_record *r = xcalloc(1, sizeof *r);
    r->shown = (struct launch){.id = id,
                               .pool = pool_names[pool],
                               .version = r->version,
                               .reason = r->reason,
                               .began_s = calendar_seconds()};
    r->pool = pool;
    snprintf(r->version, sizeof r->version, "%s", version);
    r->host = xstrdup(host);
    r->since_s = r->healthy_s = clock_seconds();
    l->records = xgrow(l->records, &l->capacity, l->n_records + 1, sizeof(struct launch_record *));
    return l->records[l->n_records++] = r;
}

void launch_free(struct launch_record *r)
{
    process_kill(&r->errand); /* the next gateway runs it again */
    free(r->host);
    free(r->job);
    free(r->url);
    free(r);
}

void launch_set_url(struct launch_record *r, const char *url)
{
    r->shown.url = r->url = url ? url_base(url) : NULL;
}

struct recipe launch_recipe(const struct launcher *l, const struct launch_record *r)
{
    return recipe_for(l->section, r->shown.pool, r->version);
}

static struct particulars particulars_of(const struct launch_record *r)
{
    return (struct particulars){r->shown.id, r->shown.pool, r->version, r->host,
                                r->job,      r->url,        r->slot,    r->port};
}

static void announce(struct launcher *l, const struct launch_record *r, const char *deed, const char *reason)
{
    char *action = xasprintf("launch %" PRId64 " (%s %s%s%s) %s", r->shown.id, r->shown.pool, r->version,
                             r->url ? " at " : "", r->url ? r->url : "", deed);
    decisions_add(&l->gateway->decisions, launcher_part.name, action, "%s", reason);
    free(action);
}

/* With no `reason` it keeps the last. */
static void move(struct launcher *l, struct launch_record *r, enum launch_state state, const char *deed,
                 const char *reason)
{
    r->shown.state = state;
    r->since_s = r->healthy_s = clock_seconds();
    if (reason)
        reason_format(r->reason, sizeof r->reason, "%s", reason);
    l->is_unsaved = true;
    announce(l, r, deed, r->reason);
}

static struct replica *replica_of(const struct launcher *l, const struct launch_record *r)
{
    return r->replica_id ? fleet_get(&l->gateway->fleet, r->replica_id) : NULL;
}

static void begin_stopping(struct launcher *l, struct launch_record *r, const char *deed, const char *reason)
{
    move(l, r, LAUNCH_STOPPING, deed, reason);
    struct replica *replica = replica_of(l, r);
    if (replica)
        fleet_drain(&l->gateway->fleet, replica, r->reason, r->since_s);
    process_kill(&r->errand);
    r->next_errand_s = 0;
}

static void PRINTF_LIKE(3, 4) fail(struct launcher *l, struct launch_record *r, const char *format, ...)
{
    char cause[sizeof r->reason];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    char *last_words = launch_file_last_words(l, r->shown.id), *reason = xasprintf("%s%s", cause, last_words);
    r->shown.fault = r->has_run ? LAUNCH_DIED : LAUNCH_NEVER_READY;
    l->n_faults[r->pool][r->shown.fault]++;
    begin_stopping(l, r, r->has_run ? "has died" : "has failed to start", reason);
    free(reason);
    free(last_words);
    if (l->on_news)
        l->on_news(l->news_context, &r->shown);
}

static bool remember(void *context, struct error *err)
{
    return launch_store_save(context, err);
}

static bool run(struct launcher *l, struct launch_record *r, const json_t *command, struct process *p,
                struct error *err)
{
    const bool is_start = p == &r->command;
    const struct particulars values = particulars_of(r);
    char **arguments = recipe_fill_command(command, &values, err);
    if (!arguments)
        return error_prefix(err, "a command cannot be filled in");
    char *output = launch_file_path(l, r->shown.id, is_start ? LAUNCH_OUTPUT : LAUNCH_ERRAND_OUTPUT);
    char *log = launch_file_path(l, r->shown.id, LAUNCH_LOG);
    /* A command that reaches elsewhere may leave a daemon that others share, as ssh does. */
    const struct process_options options = {
        arguments, output, log, is_start && !launch_recipe(l, r).stop, is_start ? remember : NULL, l};
    const bool ok = path_make_parents(log, err) && process_start(p, &options, err);
    free(log);
    free(output);
    recipe_free_command(arguments);
    return ok;
}

bool launch_start(struct launcher *l, struct launch_record *r, const char *reason, struct error *err)
{
    if (!run(l, r, launch_recipe(l, r).start, &r->command, err))
        return false;
    l->n_starts[r->pool]++;
    move(l, r, LAUNCH_STARTING, "is starting", reason);
    return true;
}

static bool begin_errand(struct launcher *l, struct launch_record *r, const json_t *command, double now_s,
                         struct error *err)
{
    r->errand_s = now_s;
    return r->has_errand = run(l, r, command, &r->errand, err);
}

/* True once, when it has exited or been killed for its slowness. */
static bool errand_has_ended(struct launch_record *r, const struct recipe *recipe, double now_s)
{
    if (!r->has_errand)
        return false;
    process_lives(&r->errand);
    if (!r->errand.has_exited) {
        if (now_s - r->errand_s > recipe->command_s)
            process_kill(&r->errand);
        return false;
    }
    r->errand.session = 0; /* what it has left in the background is its own affair */
    r->has_errand = false;
    return true;
}

/* Looks at the start command, and returns whether it has exited. */
static bool has_returned(struct launcher *l, struct launch_record *r)
{
    const bool has = !process_lives(&r->command) || r->command.has_exited;
    if (has && !r->job && (r->job = launch_file_first_word(l, r->shown.id)))
        l->is_unsaved = true;
    return has;
}

static char *seek_url(struct launcher *l, struct launch_record *r, const struct recipe *recipe, double now_s)
{
    const bool is_back = has_returned(l, r);
    struct error err;
    if (recipe->url) {
        const struct particulars values = particulars_of(r);
        return recipe_fill(recipe->url, &values, &err);
    }
    if (!recipe->locate)
        return launch_file_first_url(l, r->shown.id, LAUNCH_OUTPUT, !r->command.session);
    if (errand_has_ended(r, recipe, now_s)) {
        r->next_errand_s = now_s + MIN((now_s - r->since_s) / 2, LONGEST_PAUSE_S);
        return r->errand.status == 0 ? launch_file_first_url(l, r->shown.id, LAUNCH_ERRAND_OUTPUT, true)
                                     : NULL;
    }
    if (is_back && !r->has_errand && now_s >= r->next_errand_s &&
        !begin_errand(l, r, recipe->locate, now_s, &err))
        fail(l, r, "it cannot be located: %s", err.message);
    return NULL;
}

static bool is_claimed(const struct launcher *l, const struct replica *replica)
{
    for (size_t i = 0; i < l->n_records; i++)
        if (l->records[i]->replica_id == replica->id && l->records[i]->shown.state != LAUNCH_ENDED)
            return true;
    return false;
}

/* A worker that the config lists may have been replaced in its place, and is listed again after a restart. */
static void join_fleet(struct launcher *l, struct launch_record *r, double now_s)
{
    struct fleet *fleet = &l->gateway->fleet;
    struct replica *replica = fleet_find(fleet, r->url);
    const struct replica_spec spec = {
        .url = r->url, .version = r->version, .pool = r->pool, .has_pool = true, .source = SOURCE_LAUNCHER};
    struct error err;
    if (!replica) {
        replica = fleet_add(fleet, &spec, now_s, &err);
    } else if (replica->is_leaving || is_claimed(l, replica)) {
        return;
    } else {
        replica->source = SOURCE_LAUNCHER;
        replica->has_given_pool = replica->has_given_version = true;
        fleet_label(fleet, replica, r->pool, r->version);
        if (replica->state == REPLICA_DRAINED)
            fleet_resume(fleet, replica, "it has been started again", now_s);
    }
    r->replica_id = replica ? replica->id : 0;
}

static void advance_start(struct launcher *l, struct launch_record *r, const struct recipe *recipe,
                          double now_s)
{
    if (has_returned(l, r) && r->command.status != 0) {
        fail(l, r, "its command exited with status %d", r->command.status);
        return;
    }
    if (!r->command.session && !recipe->stop) {
        fail(l, r,
             "its command has left no process, and one that starts a replica elsewhere needs a stop command");
        return;
    }
    char *url = r->url ? NULL : seek_url(l, r, recipe, now_s);
    if (url) {
        launch_set_url(r, url);
        l->is_unsaved = true;
        free(url);
    }
    if (r->url && !r->replica_id)
        join_fleet(l, r, now_s);
    const struct replica *replica = replica_of(l, r);
    if (replica && replica->state == REPLICA_READY) {
        r->has_run = true;
        r->shown.start_s = r->is_restored ? 0 : now_s - r->since_s;
        char *reason = xasprintf("it was ready after %.1f s", calendar_seconds() - r->shown.began_s);
        move(l, r, LAUNCH_RUNNING, "is running", reason);
        free(reason);
        if (l->on_news)
            l->on_news(l->news_context, &r->shown);
    } else if (r->shown.state == LAUNCH_STARTING && now_s - r->since_s > recipe->start_s) {
        fail(l, r, "%s within start_timeout, %g s", r->url ? "it was not ready" : "its URL was not known",
             recipe->start_s);
    }
}

static void advance_run(struct launcher *l, struct launch_record *r, const struct recipe *recipe,
                        double now_s)
{
    if (!r->replica_id)
        join_fleet(l, r, now_s);
    const struct replica *replica = replica_of(l, r);
    if (replica && replica->state != REPLICA_STARTING && replica->state != REPLICA_EJECTED)
        r->healthy_s = now_s;
    const bool is_gone = !process_lives(&r->command) && !recipe->stop;
    if (is_gone && r->command.status == 0)
        fail(l, r, "its process has gone");
    else if (is_gone)
        fail(l, r, "its process exited with status %d", r->command.status);
    else if (now_s - r->healthy_s > recipe->dead_s)
        fail(l, r, "it has failed its checks for %g s", recipe->dead_s);
}

void launch_retire(struct launcher *l, struct launch_record *r, const char *reason)
{
    if (r->shown.state >= LAUNCH_DRAINING)
        return;
    struct replica *replica = replica_of(l, r);
    if (!replica) {
        begin_stopping(l, r, "is stopping", reason);
        return;
    }
    move(l, r, LAUNCH_DRAINING, "is draining", reason);
    fleet_drain(&l->gateway->fleet, replica, r->reason, r->since_s);
}

/* Its end has been decided, even if the admin resumes it, or a restart finds it listed and ready. */
static void keep_drained(struct launcher *l, struct launch_record *r, double now_s)
{
    struct fleet *fleet = &l->gateway->fleet;
    struct replica *replica = r->is_restored && !r->replica_id && r->url ? fleet_find(fleet, r->url) : NULL;
    if (replica && !is_claimed(l, replica))
        r->replica_id = replica->id;
    if ((replica = replica_of(l, r)))
        fleet_drain(fleet, replica, r->reason, now_s);
}

static void advance_drain(struct launcher *l, struct launch_record *r, const struct recipe *recipe,
                          double now_s)
{
    const struct replica *replica = replica_of(l, r);
    process_lives(&r->command); /* a session that ends unseen leaves its number to others */
    if (!replica || replica->state == REPLICA_DRAINED)
        begin_stopping(l, r, "is stopping", "it has drained");
    else if (now_s - r->since_s > recipe->drain_s)
        begin_stopping(l, r, "is stopping", "it still had requests at drain_timeout");
}

static void give_up_stopping(struct launcher *l, struct launch_record *r, const char *cause)
{
    char *last_words = launch_file_last_words(l, r->shown.id), *reason = xasprintf("%s%s", cause, last_words);
    announce(l, r, "may have been left running", reason);
    free(reason);
    free(last_words);
    l->n_failed_stops++;
    r->has_stopped = true;
}

static void run_stop_command(struct launcher *l, struct launch_record *r, const struct recipe *recipe,
                             double now_s)
{
    /* A start command that is under way may yet make a job, and print its name. So it gets its time, and is
     * then killed: it must not start something behind the stop command's back. */
    if (!has_returned(l, r) && !r->has_run) {
        if (calendar_seconds() - r->shown.began_s > recipe->command_s ||
            now_s - r->since_s > recipe->command_s)
            process_kill(&r->command);
        return;
    }
    struct error err;
    if (errand_has_ended(r, recipe, now_s) && r->n_stop_tries > 0) {
        r->has_stopped = r->errand.status == 0;
        r->next_errand_s = now_s + r->n_stop_tries * MIN(recipe->command_s / STOP_TRIES, 5);
        if (!r->has_stopped && r->n_stop_tries == STOP_TRIES)
            give_up_stopping(l, r, "its stop command has failed or timed out three times");
    } else if (!r->has_errand && now_s >= r->next_errand_s) {
        r->n_stop_tries++;
        if (begin_errand(l, r, recipe->stop, now_s, &err))
            return;
        if (err.code == ERR_USAGE && r->command.status != 0) /* a start that failed has named no job */
            r->has_stopped = true;
        else if (err.code == ERR_USAGE || r->n_stop_tries == STOP_TRIES)
            give_up_stopping(l, r, err.message);
    }
}

static void advance_stop(struct launcher *l, struct launch_record *r, const struct recipe *recipe,
                         double now_s)
{
    if (recipe->stop && !r->has_stopped) {
        run_stop_command(l, r, recipe, now_s);
        return;
    }
    if (process_lives(&r->command)) {
        r->asked_s = r->asked_s > 0 ? r->asked_s : now_s;
        (now_s - r->asked_s > recipe->stop_s ? process_kill : process_ask_to_end)(&r->command);
        return;
    }
    struct replica *replica = replica_of(l, r);
    if (replica)
        fleet_remove(&l->gateway->fleet, replica, "it has been stopped", now_s);
    move(l, r, LAUNCH_ENDED, "has ended", NULL);
}

void launch_advance(struct launcher *l, struct launch_record *r, double now_s)
{
    if (r->shown.state == LAUNCH_ENDED)
        return;
    const struct recipe recipe = launch_recipe(l, r);
    const struct replica *replica = replica_of(l, r);
    if (r->replica_id && (!replica || replica->is_leaving))
        launch_retire(l, r, "it was removed from the fleet");
    if (r->shown.state >= LAUNCH_DRAINING)
        keep_drained(l, r, now_s);
    launch_files_trim(l, r->shown.id);
    if (r->shown.state == LAUNCH_STARTING)
        advance_start(l, r, &recipe, now_s);
    else if (r->shown.state == LAUNCH_RUNNING)
        advance_run(l, r, &recipe, now_s);
    else if (r->shown.state == LAUNCH_DRAINING)
        advance_drain(l, r, &recipe, now_s);
    else
        advance_stop(l, r, &recipe, now_s);
}
