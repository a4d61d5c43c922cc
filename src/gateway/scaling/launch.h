/* The inside of the launcher, for its own files: launcher.c has the list and finds places, launch.c moves one
 * launch on, launch_files.c reads and bounds its output, and launch_store.c keeps the list on the disk. */
#pragma once

#include "gateway/scaling/launcher.h"
#include "gateway/scaling/process.h"
#include "gateway/scaling/recipe.h"

enum { MAX_ENDED_LAUNCHES = 64 };

extern const char *const launch_state_names[], *const launch_fault_names[]; /* end in NULL */

struct launch_record {
    struct launch shown; /* its texts point into this record */
    enum pool_kind pool;
    char version[VERSION_BYTES], reason[400];
    char *host, *job, *url; /* the last two are NULL until known */
    int slot, port;
    bool has_run;
    struct process command; /* `start`, which may be the replica itself */

    /* The rest is not stored: after a restart, each state's time begins anew. */
    bool is_restored;
    uint64_t replica_id;   /* 0 until it has joined the fleet */
    double since_s;        /* in its state */
    double healthy_s;      /* when it last passed for alive */
    struct process errand; /* `locate` or `stop` */
    bool has_errand;
    double errand_s, next_errand_s;
    int n_stop_tries;
    bool has_stopped; /* the stop command is done with */
    double asked_s;   /* when its processes were first signalled, or 0 */
};

struct launcher {
    struct gateway *gateway;
    const json_t *section; /* of the config */
    struct launch_record **records;
    size_t n_records, capacity;
    int64_t last_id;
    bool is_unsaved, has_warned;
    int lock; /* the descriptor, or -1 */

    char stable_version[VERSION_BYTES];
    bool is_rolling_out;
    void (*on_news)(void *context, const struct launch *launch);
    void *news_context;

    uint64_t n_starts[N_POOLS], n_faults[N_POOLS][LAUNCH_DIED + 1], n_failed_stops;
};

/* Adds a record to the list. */
struct launch_record *launch_new(struct launcher *l, int64_t id, enum pool_kind pool, const char *version,
                                 const char *host);
void launch_free(struct launch_record *r);
void launch_set_url(struct launch_record *r, const char *url);

struct recipe launch_recipe(const struct launcher *l, const struct launch_record *r);

/* Runs the start command, once the list has been stored with it. */
bool launch_start(struct launcher *l, struct launch_record *r, const char *reason, struct error *err);
void launch_retire(struct launcher *l, struct launch_record *r, const char *reason);
void launch_advance(struct launcher *l, struct launch_record *r, double now_s);

enum launch_file { LAUNCH_OUTPUT, LAUNCH_ERRAND_OUTPUT, LAUNCH_LOG, N_LAUNCH_FILES };

/* The caller frees each text. The first word and the first URL are NULL until they have been printed whole.
 */
char *launch_file_path(const struct launcher *l, int64_t id, enum launch_file file);
char *launch_file_first_word(const struct launcher *l, int64_t id);
char *launch_file_first_url(const struct launcher *l, int64_t id, enum launch_file file, bool is_finished);
char *launch_file_last_words(const struct launcher *l, int64_t id); /* ": " and the log's last line, or "" */

void launch_files_trim(const struct launcher *l, int64_t id);
void launch_files_remove(const struct launcher *l, int64_t id);
void launch_files_sweep(const struct launcher *l); /* removes those that earlier runs left long ago */

/* Both take the folder's lock, which one gateway holds for life. */
bool launch_store_load(struct launcher *l, struct error *err);
bool launch_store_save(struct launcher *l, struct error *err);
