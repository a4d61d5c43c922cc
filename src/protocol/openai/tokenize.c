/* POST /tokenize and /detokenize, in the field names of both vLLM and llama.cpp. */
#include "base/alloc.h"
#include "base/utf8.h"
#include "protocol/exchange.h"
#include "protocol/openai/chat_body.h"
#include "protocol/openai/endpoints.h"
#include "protocol/openai/tokens.h"

/* vLLM's `prompt` is framed by default, as for a completion; llama.cpp's `content` is not. */
static bool encode_text(const struct tokenizer *t, const struct json_fields *f, struct id_list *ids)
{
    const bool is_content = json_member(f->object, "content") != NULL;
    const char *key = is_content ? "content" : "prompt";
    json_field_require(f, key);
    const char *text = json_field_string(f, key, NULL);
    const bool framed =
        json_field_bool(f, "add_special_tokens", json_field_bool(f, "add_special", !is_content));
    const unsigned flags =
        (framed ? ENCODE_FRAME : 0) | (json_field_bool(f, "parse_special", true) ? ENCODE_CONTROL : 0);
    return *f->ok &&
           tokenizer_encode(t, text, json_string_length(json_member(f->object, key)), flags, ids, f->err);
}

static bool encode_messages(const struct exchange *x, json_t *body, struct request *r, struct error *err)
{
    struct chat_body simplified = {0};
    const bool ok = chat_body_simplify(&simplified, body, x->request_id, err) &&
                    (request_render_chat(r, x->service, body, err) || chat_body_blame(&simplified, err));
    chat_body_free(&simplified);
    return ok;
}

static json_t *name_tokens(const struct tokenizer *t, const struct id_list *ids)
{
    struct wire_list names = {0};
    for (size_t i = 0; i < ids->count; i++)
        wire_list_add(&names, token_name((struct token_style){.tokenizer = t}, ids->ids[i]));
    return wire_list_take(&names);
}

static json_t *ids_with_pieces(const struct tokenizer *t, const struct id_list *ids)
{
    struct wire_list tokens = {0};
    for (size_t i = 0; i < ids->count; i++) {
        size_t length;
        const char *bytes = token_bytes(t, ids->ids[i], true, &length);
        json_t *piece = utf8_valid_length(bytes, length) == length ? json_stringn(bytes, length)
                                                                   : bytes_as_json(bytes, length);
        wire_list_add(&tokens, json_pack("{s:i, s:o}", "id", ids->ids[i], "piece", piece));
    }
    return wire_list_take(&tokens);
}

/* Plain ids are in every body's footprint. */
static bool allows_spelling(const struct exchange *x, const struct id_list *ids, bool with_names,
                            bool with_pieces, struct error *err)
{
    if (!with_names && !with_pieces)
        return true;
    const size_t frame =
        (with_names ? strlen("\"\",") : 0) + (with_pieces ? strlen("{\"id\":,\"piece\":\"\"}") : 0);
    const uint64_t spelling = tokens_written_length(x->service->tokenizer, ids);
    return meter_allows_reply(
        x->meter, ids->count * (LISTED_ID_LENGTH + frame) + (with_names + with_pieces) * spelling, err);
}

static json_t *tokenize(const struct exchange *x, json_t *body, struct error *err)
{
    const struct tokenizer *t = x->service->tokenizer;
    bool ok = true;
    const struct json_fields f = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = err};
    const bool with_names = json_field_bool(&f, "return_token_strs", false);
    const bool with_pieces = json_field_bool(&f, "with_pieces", false);
    const bool is_chat = json_member(body, "messages") != NULL;
    if (is_chat + !!json_member(body, "prompt") + !!json_member(body, "content") > 1)
        json_field_fail(&f, is_chat ? "messages" : "prompt",
                        "must come alone: send one of prompt, content and messages");

    struct request r = {.meter = x->meter};
    json_t *reply = NULL;
    if (ok && (is_chat ? encode_messages(x, body, &r, err) : encode_text(t, &f, &r.prompt)) &&
        allows_spelling(x, &r.prompt, with_names, with_pieces, err))
        reply = json_pack("{s:I, s:i, s:o, s:o*}", "count", (json_int_t)r.prompt.count, "max_model_len",
                          x->service->budget.context_tokens, "tokens",
                          with_pieces ? ids_with_pieces(t, &r.prompt) : wire_ids(&r.prompt, 0), "token_strs",
                          with_names ? name_tokens(t, &r.prompt) : NULL);
    request_free(&r);
    return reply;
}

static json_t *detokenize(const struct exchange *x, json_t *body, struct error *err)
{
    const struct service *s = x->service;
    const int n_ids = MAX(s->model->vocab_size, tokenizer_size(s->tokenizer));
    bool ok = true;
    const struct json_fields f = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = err};
    json_field_require(&f, "tokens");
    const json_t *tokens = json_field_array(&f, "tokens");
    struct id_list ids = {0};
    for (size_t i = 0; i < json_array_size(tokens) && ok; i++) {
        const json_t *id = json_array_get(tokens, i);
        if (json_is_integer(id) && json_integer_value(id) >= 0 && json_integer_value(id) < n_ids)
            id_list_add(&ids, (int32_t)json_integer_value(id));
        else
            ok = error_set(err, ERR_INVALID, "tokens[%zu] must be a token id from 0 to %d", i, n_ids - 1);
    }
    struct buffer text = {0};
    ok = ok && meter_allows_reply(x->meter, 2 * tokens_written_length(s->tokenizer, &ids), err);
    if (ok)
        tokens_add_text(&text, s->tokenizer, ids.ids, ids.count);
    json_t *reply =
        ok ? json_pack("{s:o, s:o}", "prompt", json_text(&text), "content", json_text(&text)) : NULL;
    buffer_free(&text);
    id_list_free(&ids);
    return reply;
}

static struct exchange *answer(const struct exchange_input *input,
                               json_t *(*convert)(const struct exchange *, json_t *, struct error *))
{
    struct exchange *x = exchange_new(sizeof *x, input, DIALECT_OPENAI);
    struct error err;
    json_t *body = exchange_parse(input, &err);
    json_t *reply = body && service_has_tokenizer(x->service, &err) ? convert(x, body, &err) : NULL;
    if (reply)
        wire_add_json(&x->out, reply);
    else
        exchange_refuse_error(x, &err, body, WORDING_CHAT);
    json_decref(body);
    return x;
}

static struct exchange *open_tokenize(const struct exchange_input *input)
{
    return answer(input, tokenize);
}

static struct exchange *open_detokenize(const struct exchange_input *input)
{
    return answer(input, detokenize);
}

const struct endpoint tokenize_endpoint = {
    .method = "POST", .path = "/tokenize", .open = open_tokenize, .close = exchange_free};
const struct endpoint detokenize_endpoint = {
    .method = "POST", .path = "/detokenize", .open = open_detokenize, .close = exchange_free};
