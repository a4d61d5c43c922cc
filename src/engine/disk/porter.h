/* A thread that carries batches of entries to or from the disk, so that steps need not wait for it.
 *
 *     its owner adds tasks -> porter_send -> away -> porter_is_back -> its owner reads them -> porter_clear
 *
 * Only one thread may own it, and it leaves the tasks and their payloads alone while the porter is away. */
#pragma once

#include <pthread.h>

#include "engine/disk/entry.h"

struct disk_task {
    enum disk_action { DISK_READ, DISK_WRITE, DISK_DELETE, DISK_TOUCH } action;
    struct entry_id id;
    char *payload;
    size_t size_bytes;
    bool failed; /* if it is set beforehand, the task is skipped */
};

struct porter {
    struct disk_task *tasks;
    size_t n_tasks, capacity;
    char *room; /* for payloads */
    size_t room_bytes, used_bytes;
    struct error failure; /* of the first task that failed */
    bool is_sent;

    int folder;
    void (*wake)(void *context); /* called on the porter's thread, after each batch */
    void *context;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_away, is_closing;
};

struct porter *porter_new(int folder, size_t room_bytes, void (*wake)(void *context), void *context,
                          struct error *err);
void porter_free(struct porter *p); /* it finishes a batch that was sent */

bool porter_has_room(const struct porter *p, size_t size_bytes);

/* Returns the place of its payload. */
char *porter_add(struct porter *p, enum disk_action action, const struct entry_id *id, size_t size_bytes);

void porter_send(struct porter *p);

/* Whether a batch was sent, and is done. */
bool porter_is_back(struct porter *p, bool wait);
void porter_clear(struct porter *p);
