#include "protocol/responses/output.h"

#include <stdio.h>

#include "protocol/responses/store.h"
#include "protocol/seal.h"

/* The words for an item that holds one part of text. */
struct prose_form {
    const char *item, *id_prefix;
    const char *list, *index, *part;
    const char *part_event, *text_event;
};

static const struct prose_form message_form = {"message",     "msg_",         "content",    "content_index",
                                               "output_text", "content_part", "output_text"};
static const struct prose_form reasoning_form = {
    "reasoning", "rs_", "content", "content_index", "reasoning_text", "content_part", "reasoning_text"};
static const struct prose_form summary_form = {"reasoning",
                                               "rs_",
                                               "summary",
                                               "summary_index",
                                               "summary_text",
                                               "reasoning_summary_part",
                                               "reasoning_summary_text"};

void output_send(struct output *o, const char *type, json_t *fields)
{
    if (o->exchange->streamed) {
        json_t *data = json_pack("{s:s, s:i}", "type", type, "sequence_number", o->n_events++);
        json_object_update(data, fields);
        wire_add_event(&o->exchange->out, type, data);
    }
    json_decref(fields);
}

static void send_item(struct output *o, const char *type)
{
    output_send(o, type, json_pack("{s:i, s:O}", "output_index", o->n_items - 1, "item", o->item));
}

/* Sends "response.SUBJECT.STAGE", about something inside the open item. */
static void send_inner(struct output *o, const char *subject, const char *stage, const char *key,
                       json_t *value)
{
    json_t *fields = json_pack("{s:O, s:i, s:o}", "item_id", json_object_get(o->item, "id"), "output_index",
                               o->n_items - 1, key, value);
    if (o->form)
        json_object_set_new(fields, o->form->index, json_integer(0));
    if (o->form == &message_form && json_is_string(value))
        json_object_set_new(fields, "logprobs", json_array());
    char type[64];
    snprintf(type, sizeof type, "response.%s.%s", subject, stage);
    output_send(o, type, fields);
}

static void open_item(struct output *o, const char *type, const char *id_prefix,
                      const struct prose_form *form)
{
    json_decref(o->item);
    o->item = json_pack("{s:o, s:s, s:s}", "id", store_item_id(id_prefix, &o->response_id, o->n_items++),
                        "type", type, "status", "in_progress");
    o->form = form;
    buffer_truncate(&o->text, 0);
}

static void close_item(struct output *o, const char *status)
{
    json_object_set_new(o->item, "status", json_string(status));
    send_item(o, "response.output_item.done");
    json_array_append_new(o->items, o->item);
    o->item = NULL;
    o->form = NULL;
}

static json_t *part_json(const struct output *o)
{
    json_t *part = json_pack("{s:s, s:o}", "type", o->form->part, "text", json_text(&o->text));
    if (o->form == &message_form)
        json_object_update_new(part, json_pack("{s:[], s:[]}", "annotations", "logprobs"));
    return part;
}

void output_end(struct output *o, const char *status)
{
    if (!o->form)
        return;
    send_inner(o, o->form->text_event, "done", "text", json_text(&o->text));
    send_inner(o, o->form->part_event, "done", "part", part_json(o));
    json_array_append_new(json_object_get(o->item, o->form->list), part_json(o));
    if (o->form != &message_form && o->options->seals_reasoning)
        json_object_set_new(o->item, "encrypted_content", seal_make(buffer_text(&o->text), o->text.length));
    close_item(o, status);
}

static void add_prose(struct output *o, const struct prose_form *form, const struct event *event)
{
    if (o->form != form) {
        output_end(o, "completed");
        open_item(o, form->item, form->id_prefix, form);
        json_object_update_new(o->item, form == &message_form ? json_pack("{s:s}", "role", "assistant")
                                                              : json_pack("{s:[]}", "summary"));
        json_object_set_new(o->item, form->list, json_array());
        send_item(o, "response.output_item.added");
        send_inner(o, form->part_event, "added", "part", part_json(o));
    }
    buffer_add(&o->text, event->text, event->length);
    send_inner(o, form->text_event, "delta", "delta", wire_text(event->text, event->length));
}

/* A function's arguments are streamed. A custom tool's input follows in one piece. The other calls are valid
 * only with their payload, so they are announced at their end. */
static void begin_call(struct output *o, const struct event *event)
{
    output_end(o, "completed");
    const json_t *tool = json_object_get(o->options->tools, event->text);
    o->tool_type = tool ? (int)json_integer_value(json_object_get(tool, "type")) : TOOL_FUNCTION;
    const struct tool_type *type = &tool_types[o->tool_type];
    open_item(o, type->call, type->id_prefix, NULL);
    json_object_set_new(o->item, "call_id", json_string(wire_id_new("call_").text));
    if (o->tool_type == TOOL_SEARCH)
        json_object_set_new(o->item, "execution", json_string("client"));
    if (o->tool_type > TOOL_CUSTOM)
        return;
    json_t *name = tool ? json_share(json_object_get(tool, "name")) : wire_text(event->text, event->length);
    json_object_update_new(o->item, json_pack("{s:o, s:O*, s:s}", "name", name, "namespace",
                                              json_object_get(tool, "namespace"), type->payload, ""));
    send_item(o, "response.output_item.added");
}

static void end_call(struct output *o)
{
    json_t *payload = responses_call_payload(o->tool_type, &o->text);
    json_object_set_new(o->item, tool_types[o->tool_type].payload, payload);
    if (o->tool_type == TOOL_FUNCTION) {
        send_inner(o, "function_call_arguments", "done", "arguments", json_share(payload));
    } else if (o->tool_type == TOOL_CUSTOM) {
        send_inner(o, "custom_tool_call_input", "delta", "delta", json_share(payload));
        send_inner(o, "custom_tool_call_input", "done", "input", json_share(payload));
    } else {
        send_item(o, "response.output_item.added");
    }
    close_item(o, "completed");
}

void output_take(struct output *o, const struct event *event)
{
    if (event->kind == EVENT_TEXT) {
        const struct prose_form *thought = o->options->reasons_in_summary ? &summary_form : &reasoning_form;
        add_prose(o, event->channel == CHANNEL_REASONING ? thought : &message_form, event);
    } else if (event->kind == EVENT_CALL) {
        begin_call(o, event);
    } else if (event->kind == EVENT_ARGUMENTS) {
        buffer_add(&o->text, event->text, event->length);
        if (o->tool_type == TOOL_FUNCTION)
            send_inner(o, "function_call_arguments", "delta", "delta", wire_text(event->text, event->length));
    } else if (event->kind == EVENT_CALL_END) {
        end_call(o);
    }
}

void output_free(struct output *o)
{
    json_decref(o->items);
    json_decref(o->item);
    buffer_free(&o->text);
}
