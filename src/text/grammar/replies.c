#include "text/grammar/replies.h"

#include <string.h>

#include "base/alloc.h"
#include "text/chat/xtml.h"
#include "text/grammar/schema.h"
#include "text/json_writer.h"

enum { MAX_GAP = 2, N_NUMBERED_CALLS = 16, MAX_CALL_INDEX = 999 };

/* Whatever the reply's parser could take for a call must go the way of calls. */
static const char start_of_bare_call[] = "^[ \\t\\r\\n]*\\{[^:]*\"(name|type|parameters)\"";

struct builder {
    struct grammar *g;
    const struct tokenizer *tokenizer;
    const struct reply_rules *rules;
    struct schema_compiler *compiler;
    struct id_list tools; /* pairs of rules: a quoted name, and its arguments */
    int open, close, sep; /* Kimi's marks, as rules */
    bool ok;
    struct error *err;
};

static int repeat(struct grammar *g, int item, int min, int max, int separator)
{
    struct rule list = {.kind = RULE_LIST, .min = min, .max = max, .separator = separator};
    id_list_add(&list.parts, item);
    return grammar_add(g, list);
}

static int arguments_of(struct builder *b, const struct tool *tool, enum schema_form form)
{
    if (!tool->strict)
        return schema_any_object(b->compiler, form);
    json_t *none = json_pack("{s:{}}", "properties");
    const int rule = schema_compile(b->compiler, tool->parameters ? tool->parameters : none, tool->field,
                                    form, tool->strict_by_default, b->err);
    json_decref(none);
    if (rule == RULE_NEVER && tool->strict_by_default)
        return schema_any_object(b->compiler, form);
    b->ok = rule != RULE_NEVER;
    return rule;
}

static void compile_tools(struct builder *b, enum schema_form form)
{
    for (size_t i = 0; i < b->rules->n_tools && b->ok && b->rules->choice != TOOLS_NONE; i++) {
        const struct tool *tool = &b->rules->tools[i];
        struct buffer name = {0};
        if (form == FORM_MARKED_ARGUMENTS) {
            buffer_add_char(&name, '"');
            xtml_escape(&name, tool->name, strlen(tool->name));
            buffer_add_char(&name, '"');
        } else {
            json_add_string(&name, tool->name, strlen(tool->name));
        }
        id_list_add(&b->tools, grammar_text(b->g, name.data));
        id_list_add(&b->tools, arguments_of(b, tool, form));
        buffer_free(&name);
    }
}

/* A tool's name, then `between`, then that tool's arguments. */
static int any_tool(struct builder *b, int between)
{
    struct rule choice = {.kind = RULE_CHOICE};
    for (size_t i = 0; i < b->tools.count; i += 2)
        id_list_add(&choice.parts, IN_TURN(b->g, b->tools.ids[i], between, b->tools.ids[i + 1]));
    return grammar_add(b->g, choice);
}

static int json_content(struct builder *b)
{
    const struct reply_rules *rules = b->rules;
    if (!rules->content_schema || !b->ok)
        return schema_any_object(b->compiler, FORM_JSON_ARGUMENTS);
    const int rule = schema_compile(b->compiler, rules->content_schema, "response_format.json_schema.schema",
                                    FORM_JSON, rules->content_best_effort, b->err);
    b->ok = rule != RULE_NEVER;
    return rule;
}

static int most_calls(const struct builder *b)
{
    return b->rules->parallel_calls ? UNLIMITED : 1;
}

static int tag(struct builder *b, int mark, const char *text)
{
    return IN_TURN(b->g, mark, grammar_text(b->g, text), b->sep);
}

static void start_kimi(struct builder *b)
{
    struct grammar *g = b->g;
    struct xtml_marks marks;
    xtml_find_marks(b->tokenizer, &marks);
    b->open = grammar_control(g, marks.open);
    b->close = grammar_control(g, marks.close);
    b->sep = grammar_control(g, marks.sep);
    struct markup markup = {.before_key = IN_TURN(g, b->open, grammar_text(g, "argument key=\"")),
                            .after_value = tag(b, b->close, "argument")};
    for (int type = 0; type < N_VALUE_TYPES; type++) {
        char *attribute = xasprintf(" type=\"%s\"", value_type_names[type]);
        markup.before_value[type] = tag(b, RULE_EMPTY, attribute);
        free(attribute);
    }
    b->compiler = schema_compiler_new(g, &markup);
}

/* A call's index is its place, as the next prompt will write it, so that the cache serves that prompt. Only
 * the first calls have a rule each; the rest share one, with any higher index. */
static int kimi_calls(struct builder *b)
{
    struct grammar *g = b->g;
    compile_tools(b, FORM_MARKED_ARGUMENTS);
    const int opening = IN_TURN(g, b->open, grammar_text(g, "call tool=")),
              closing = tag(b, b->close, "call");
    struct rule calls = {.kind = RULE_LIST, .min = 1, .max = most_calls(b), .separator = RULE_EMPTY};
    for (int i = 1; i <= MIN(calls.max, N_NUMBERED_CALLS + 1); i++) {
        const int number =
            grammar_number(g, number_range_between(i, i <= N_NUMBERED_CALLS ? i : MAX_CALL_INDEX));
        const int index = IN_TURN(g, grammar_text(g, " index=\""), number, tag(b, RULE_EMPTY, "\""));
        id_list_add(&calls.parts, IN_TURN(g, opening, any_tool(b, index), closing));
    }
    return IN_TURN(g, tag(b, b->open, "tools"), grammar_add(g, calls), tag(b, b->close, "tools"));
}

static int kimi_reply(struct builder *b)
{
    struct grammar *g = b->g;
    start_kimi(b);
    const int text = grammar_free_text(g, "");
    const int content = b->rules->json_content ? json_content(b) : text, calls = kimi_calls(b);
    const int after_content = tag(b, b->close, "response"), last = tag(b, b->close, "message");
    const int only_calls = IN_TURN(g, after_content, calls, last);
    const int with_content = IN_TURN(g, content, after_content, ONE_OF(g, RULE_EMPTY, calls), last);
    const int reasoning = IN_TURN(g, text, tag(b, b->close, "think"), tag(b, b->open, "response"));
    const int answer = b->rules->choice == TOOLS_REQUIRED
                           ? only_calls
                           : ONE_OF(g, with_content, b->rules->json_content ? only_calls : text);
    return b->rules->channel == CHANNEL_REASONING ? IN_TURN(g, reasoning, answer) : answer;
}

/* Some tokenizers have a control token for a marker. */
static int marker(struct builder *b, const char *spelling)
{
    return ONE_OF(b->g, grammar_text(b->g, spelling),
                  grammar_control(b->g, tokenizer_find_control(b->tokenizer, spelling)));
}

static int optional_line_feed(struct grammar *g)
{
    return ONE_OF(g, RULE_EMPTY, grammar_text(g, "\n"));
}

static int gap(struct grammar *g)
{
    return repeat(g, ONE_OF(g, grammar_text(g, "\n"), grammar_text(g, " ")), 0, MAX_GAP, RULE_EMPTY);
}

/* {"name": NAME, "KEY": {...}} */
static int json_call(struct builder *b, const char *quoted_key)
{
    struct grammar *g = b->g;
    compile_tools(b, FORM_JSON_ARGUMENTS);
    const int colon = grammar_spaced(g, ':');
    const int tool = any_tool(b, IN_TURN(g, grammar_spaced(g, ','), grammar_text(g, quoted_key), colon));
    return IN_TURN(g, grammar_text(g, "{\"name\""), colon, tool, grammar_text(g, "}"));
}

static int tagged_calls(struct builder *b)
{
    struct grammar *g = b->g;
    const int line_feed = optional_line_feed(g), object = json_call(b, "\"arguments\"");
    const int call = IN_TURN(g, marker(b, "<tool_call>"), line_feed, object, line_feed,
                             marker(b, "</tool_call>"), line_feed);
    return repeat(g, call, 1, most_calls(b), RULE_EMPTY);
}

static int templated_answer(struct builder *b)
{
    struct grammar *g = b->g;
    const bool is_tagged = b->rules->syntax == CALLS_TAGGED;
    const int content = b->rules->json_content ? json_content(b)
                        : is_tagged            ? grammar_free_text(g, "<tool_call>")
                                               : schema_text_without(b->compiler, start_of_bare_call);
    const int calls = is_tagged ? tagged_calls(b) : json_call(b, "\"parameters\"");
    if (b->rules->choice == TOOLS_REQUIRED)
        return calls;
    return is_tagged && !b->rules->json_content ? IN_TURN(g, content, ONE_OF(g, RULE_EMPTY, calls))
                                                : ONE_OF(g, content, calls);
}

static int templated_reply(struct builder *b)
{
    struct grammar *g = b->g;
    b->compiler = schema_compiler_new(g, NULL);
    const int answer = templated_answer(b);
    const int after_thinking =
        IN_TURN(g, grammar_free_text(g, "</think>"), marker(b, "</think>"), gap(g), answer);
    if (b->rules->channel == CHANNEL_REASONING)
        return after_thinking;
    return b->rules->may_think
               ? ONE_OF(g, answer, IN_TURN(g, optional_line_feed(g), marker(b, "<think>"), after_thinking))
               : answer;
}

int reply_grammar(struct grammar *g, const struct tokenizer *tokenizer, const struct reply_rules *rules,
                  struct error *err)
{
    struct builder b = {.g = g, .tokenizer = tokenizer, .rules = rules, .ok = true, .err = err};
    const int root = rules->syntax == CALLS_KIMI ? kimi_reply(&b) : templated_reply(&b);
    schema_compiler_free(b.compiler);
    id_list_free(&b.tools);
    grammar_settle(g);
    if (b.ok && !g->rules[root].is_viable)
        b.ok = error_set(err, ERR_INVALID, "tool_choice requires a call, but no tool is declared");
    return b.ok ? root : RULE_NEVER;
}
