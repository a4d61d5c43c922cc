#include "engine/disk/porter.h"

#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

static bool perform(int folder, const struct disk_task *t, struct error *err)
{
    if (t->action == DISK_READ)
        return entry_read(folder, &t->id, t->payload, t->size_bytes, err);
    if (t->action == DISK_WRITE)
        return entry_write(folder, &t->id, t->payload, t->size_bytes, err);
    /* Neither matters if the file has gone. */
    if (t->action == DISK_DELETE)
        unlinkat(folder, entry_name(&t->id).text, 0);
    else
        utimensat(folder, entry_name(&t->id).text, NULL, AT_SYMLINK_NOFOLLOW);
    return true;
}

static void *carry(void *argument)
{
    struct porter *p = argument;
    sigset_t signals; /* a limit on the size of files must fail a write, and not end the process */
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    for (;;) {
        pthread_mutex_lock(&p->lock);
        while (!p->is_away && !p->is_closing)
            pthread_cond_wait(&p->changed, &p->lock);
        const bool has_batch = p->is_away;
        pthread_mutex_unlock(&p->lock);
        if (!has_batch)
            return NULL;
        for (struct disk_task *t = p->tasks; t < p->tasks + p->n_tasks; t++)
            t->failed =
                t->failed || !perform(p->folder, t, p->failure.code ? &(struct error){0} : &p->failure);
        pthread_mutex_lock(&p->lock);
        p->is_away = false;
        pthread_cond_broadcast(&p->changed);
        pthread_mutex_unlock(&p->lock);
        p->wake(p->context);
    }
}

static void release(struct porter *p)
{
    pthread_cond_destroy(&p->changed);
    pthread_mutex_destroy(&p->lock);
    free(p->tasks);
    free(p->room);
    free(p);
}

struct porter *porter_new(int folder, size_t room_bytes, void (*wake)(void *context), void *context,
                          struct error *err)
{
    struct porter *p = xmalloc(sizeof *p);
    *p = (struct porter){.room = xmalloc(room_bytes),
                         .room_bytes = room_bytes,
                         .folder = folder,
                         .wake = wake,
                         .context = context};
    pthread_mutex_init(&p->lock, NULL);
    pthread_cond_init(&p->changed, NULL);
    const int failure = pthread_create(&p->thread, NULL, carry, p);
    if (!failure)
        return p;
    error_set(err, ERR_IO, "cannot start a thread for the disk cache: %s", strerror(failure));
    release(p);
    return NULL;
}

static void announce(struct porter *p, bool *flag)
{
    pthread_mutex_lock(&p->lock);
    *flag = true;
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->lock);
}

void porter_free(struct porter *p)
{
    if (!p)
        return;
    announce(p, &p->is_closing);
    pthread_join(p->thread, NULL);
    release(p);
}

bool porter_has_room(const struct porter *p, size_t size_bytes)
{
    return !p->is_sent && size_bytes <= p->room_bytes - p->used_bytes;
}

char *porter_add(struct porter *p, enum disk_action action, const struct entry_id *id, size_t size_bytes)
{
    assert(porter_has_room(p, size_bytes));
    char *payload = p->room + p->used_bytes;
    p->used_bytes += size_bytes;
    p->tasks = xgrow(p->tasks, &p->capacity, p->n_tasks + 1, sizeof *p->tasks);
    p->tasks[p->n_tasks++] = (struct disk_task){action, *id, payload, size_bytes, false};
    return payload;
}

void porter_send(struct porter *p)
{
    if (p->is_sent || p->n_tasks == 0)
        return;
    p->is_sent = true;
    announce(p, &p->is_away);
}

bool porter_is_back(struct porter *p, bool wait)
{
    pthread_mutex_lock(&p->lock);
    while (wait && p->is_away)
        pthread_cond_wait(&p->changed, &p->lock);
    const bool is_back = p->is_sent && !p->is_away;
    pthread_mutex_unlock(&p->lock);
    return is_back;
}

void porter_clear(struct porter *p)
{
    p->n_tasks = p->used_bytes = 0;
    p->failure.code = ERR_NONE;
    p->is_sent = false;
}
