/* Shares a fixed amount of memory among threads. They pass in the order in which they came, so that small
 * needs cannot starve a large one. */
#pragma once

#include <pthread.h>
#include <stdint.h>

struct gate {
    uint64_t capacity_bytes, held_bytes;
    uint64_t n_arrived, n_passed;
    pthread_mutex_t lock;
    pthread_cond_t changed;
};

void gate_init(struct gate *g, uint64_t capacity_bytes);
void gate_destroy(struct gate *g);

/* Waits until so much is free. It must be within the capacity. */
void gate_enter(struct gate *g, uint64_t size_bytes);
void gate_leave(struct gate *g, uint64_t size_bytes); /* on any thread */
