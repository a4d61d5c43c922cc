/* A model that takes requests: its text formats, its budget and its engine.
 *
 * Opening checks everything and is quick; starting loads the weights. So a request can be refused before
 * the long wait. Once started, any thread may use a service. */
#pragma once

#include "checkpoint/hub.h"
#include "engine/engine.h"
#include "text/chat.h"
#include "text/constraint.h"

struct service_options {
    struct device_options device;
    struct layout layout;
    const char *revision;
    bool random_weights;
    bool with_files;       /* memory is set aside for reading images and PDFs */
    bool with_images;      /* the vision tower is loaded, if there is one */
    bool ids_only;         /* nothing but config.json and the weights is fetched or read */
    uint64_t memory_bytes; /* for each rank; 0 for most of its share of what is spare */
    uint64_t image_bytes;  /* of that, for decoding images and for open PDFs; 0 for a share of it */
    int context_tokens;    /* 0 for the model's */
    int step_tokens;       /* 0 for the default, which is larger if weights are streamed */
    int n_sequences;
    bool keeps_prefixes;     /* of many conversations */
    int cache_tokens;        /* in all pages together; 0 leaves it to the budget */
    uint64_t snapshot_bytes; /* likewise */
    uint64_t caller_bytes;   /* of the memory, kept for the caller's own use */
    uint64_t seat_bytes;     /* likewise, for each sequence of each data group */
    struct request_wish requests;
    struct draft_options drafts;
    struct engine_options engine;
};

/* Reads options named as the flags are, but with underscores. They borrow strings from `fields`. */
struct service_options service_options_read(const struct json_fields *fields);
/* The same, with those of a server, and its defaults: max_sequences, max_queue, cache_tokens,
 * snapshot_memory, text_only, cache_dir and cache_dir_size. */
struct service_options service_options_read_serving(const struct json_fields *fields);
extern const char *const service_option_names[]; /* ends in NULL */

/* What one request has fetched so far. It starts as `{0}`. */
struct fetch_tally {
    int n_urls;
    uint64_t bytes;
    double seconds;
};

struct service {
    struct model *model;
    struct device *device;
    struct budget budget;
    uint64_t memory_bytes;    /* for each rank */
    uint64_t request_bytes;   /* what was granted of the wish */
    struct sampling sampling; /* what a request gets unless it says otherwise */
    bool sampling_is_advised; /* by the model's makers */

    /* A model without these still takes ids. Each error says why its part is NULL. */
    struct tokenizer *tokenizer;
    struct chat_format *chat;
    struct token_index *token_index; /* if there is a chat format */
    struct error tokenizer_error, chat_error;
    bool reads_bytes; /* random weights without a tokenizer take a text's bytes as its ids */

    /* Adds what a URL holds to `out`, blocking meanwhile. NULL unless a server's operator lists hosts. */
    bool (*fetch)(const void *context, const char *url, struct fetch_tally *tally, struct buffer *out,
                  struct error *err);
    const void *fetch_context;

    struct media *media;

    struct engine_options engine_options;
    struct engine *engine; /* once started */
};

/* All but what they say of the host, which is left zero. */
struct allotment_wishes service_wishes(const struct service_options *options, const struct media *media);

/* What each rank could have of its host. */
uint64_t service_spare_memory(const struct service_options *options);

/* `model` is a folder or a hub name. */
struct service *service_open(const char *model, const struct service_options *options, struct error *err);
/* One that can only render and count prompts. It needs no weights, and config.json only `with_images`. */
struct service *service_open_for_prompts(const char *folder, bool with_images, struct error *err);
bool service_start(struct service *s, struct error *err);
void service_close(struct service *s);

/* Each fails with the reason that the part is missing. */
bool service_has_tokenizer(const struct service *s, struct error *err);
bool service_has_chat(const struct service *s, struct error *err);

bool service_is_token_id(const struct service *s, const json_t *id);
