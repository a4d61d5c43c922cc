/* Learns what a template can do by rendering small conversations, and looking for their words. */
#include <string.h>

#include "text/chat/templated.h"

#define ASK "{\"role\": \"user\", \"content\": \"ASKED\"}"
#define TOOLS                                                                                             \
    "\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"DECLARED\", \"description\": \"d\"," \
    " \"parameters\": {\"type\": \"object\", \"required\": [\"k\"],"                                      \
    " \"properties\": {\"k\": {\"type\": \"string\", \"description\": \"d\"}}}}}]"

static const char with_system[] = "{\"messages\": [{\"role\": \"system\", \"content\": \"TOLD\"}, " ASK "]}";
static const char with_answer[] =
    "{\"messages\": [" ASK ", {\"role\": \"assistant\", \"content\": \"ANSWERED\"}, " ASK "]}";
static const char with_tools[] = "{\"messages\": [" ASK "], " TOOLS "}";
static const char with_call[] =
    "{\"messages\": [" ASK
    ", {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"123456789\","
    " \"type\": \"function\", \"function\": {\"name\": \"CALLED\", \"arguments\": {\"k\": \"GIVEN\"}}}]},"
    " {\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"content\": \"r\"}], " TOOLS "}";

/* The template sees the request as it is. The text is empty if it refuses. */
static struct buffer render(const struct templated_chat *chat, const char *body)
{
    struct templated_chat trusting = *chat;
    trusting.traits = (struct template_traits){
        .needs_parts = chat->traits.needs_parts, .shows_tools = true, .past_calls = PAST_CALLS_TAGGED};
    struct error ignored;
    struct conversation c;
    struct rendered r = {0};
    json_t *request = json_parse_object(body, strlen(body), "", &ignored);
    if (!conversation_read(request, (struct chat_files){0}, &c, &ignored) ||
        !templated_text(&trusting, &c, &(struct reply_rules){0}, &r, &ignored))
        buffer_truncate(&r.text, 0);
    buffer_free(&r.foreign);
    conversation_free(&c);
    json_decref(request);
    return r.text;
}

static bool shows(const struct templated_chat *chat, const char *body, const char *word)
{
    struct buffer text = render(chat, body);
    const bool found = strstr(buffer_text(&text), word) != NULL;
    buffer_free(&text);
    return found;
}

static void remove_spaces(struct buffer *text)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < text->length; i++)
        if (text->data[i] != ' ' && text->data[i] != '\n')
            text->data[n_kept++] = text->data[i];
    buffer_truncate(text, n_kept);
}

/* A bare call is the whole reply, so no bracket or mark of a list leads up to it. */
static enum past_calls find_past_calls(const struct templated_chat *chat, bool shows_tools)
{
    struct buffer rendered = render(chat, with_call);
    remove_spaces(&rendered);
    const char *text = buffer_text(&rendered);
    const char *bare = strstr(text, "{\"name\":\"CALLED\",\"parameters\":{");
    enum past_calls found = strstr(text, "GIVEN") ? PAST_CALLS_OTHER : PAST_CALLS_HIDDEN;
    if (strstr(text, "<tool_call>{\"name\":\"CALLED\",\"arguments\":"))
        found = PAST_CALLS_TAGGED;
    else if (shows_tools && bare && (bare == text || bare[-1] != '['))
        found = PAST_CALLS_BARE;
    buffer_free(&rendered);
    return found;
}

static int32_t first_control_after(const struct tokenizer *tokenizer, const struct buffer *text,
                                   const char *word)
{
    const char *rest = strstr(buffer_text(text), word);
    struct id_list ids = {0};
    int32_t found = -1;
    if (rest && tokenizer_encode(tokenizer, rest, strlen(rest), ENCODE_CONTROL, &ids, &(struct error){0}))
        for (size_t i = 0; i < ids.count && found < 0; i++)
            if (tokenizer_is_control(tokenizer, ids.ids[i]))
                found = ids.ids[i];
    id_list_free(&ids);
    return found;
}

static bool needs_parts(struct templated_chat chat)
{
    chat.traits.needs_parts = false;
    if (shows(&chat, with_answer, "ASKED"))
        return false;
    chat.traits.needs_parts = true;
    return shows(&chat, with_answer, "ASKED");
}

struct template_traits templated_probe(const struct templated_chat *chat, const struct tokenizer *tokenizer)
{
    struct templated_chat known = *chat;
    known.traits.needs_parts = needs_parts(known);
    struct template_traits t = {.needs_parts = known.traits.needs_parts,
                                .takes_system = shows(&known, with_system, "TOLD"),
                                .shows_tools = known.with_tools || shows(&known, with_tools, "DECLARED")};
    t.past_calls = find_past_calls(&known, t.shows_tools);
    struct buffer turns = render(&known, with_answer);
    if (turns.length == 0) /* it wants something that we cannot guess, so it has shown nothing of itself */
        t.past_calls = PAST_CALLS_OTHER;
    t.user_end = first_control_after(tokenizer, &turns, "ASKED");
    t.assistant_end = first_control_after(tokenizer, &turns, "ANSWERED");
    buffer_free(&turns);
    return t;
}
