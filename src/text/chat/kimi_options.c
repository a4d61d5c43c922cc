/* Three families of clients spell thinking in their own ways. From the weakest to the strongest:
 *
 *     reasoning_effort        "none", or a level
 *     thinking                {"type": "enabled" or "disabled", "effort": level}
 *     chat_template_kwargs    {"thinking" or "enable_thinking": bool, "thinking_effort": level or null}
 */
#include "text/chat/kimi.h"

static const char *const levels[] = {"low", "high", "max", NULL};

/* OpenAI's clients also send levels that Kimi lacks; each takes the nearest above it. */
static const char *read_reasoning_effort(const struct json_fields *request)
{
    static const char *const asked[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max", NULL};
    static const char *const given[] = {"max", "low", "low", "high", "high", "max", "max"};
    return given[json_field_choice(request, "reasoning_effort", 0, asked)];
}

static void read_thinking(const struct json_fields *request, struct kimi_options *out)
{
    const struct json_fields thinking = json_field_object(request, "thinking");
    const struct json_fields kwargs = json_field_object(request, "chat_template_kwargs");
    json_field_choice(&thinking, "keep", 0, (const char *[]){"all", NULL});
    json_field_choice(&thinking, "type", 0, (const char *[]){"enabled", "disabled", NULL});
    json_field_bool(&kwargs, "enable_thinking", true);
    json_field_bool(&kwargs, "thinking", true);
    out->thinking = thinking_asked(request->object) != THINKING_OFF;

    const json_t *kwargs_effort = json_object_get(kwargs.object, "thinking_effort");
    if (!out->thinking || json_is_null(kwargs_effort))
        out->effort = NULL;
    else if (kwargs_effort)
        out->effort = levels[json_field_choice(&kwargs, "thinking_effort", 0, levels)];
    else if (json_member(thinking.object, "effort"))
        out->effort = levels[json_field_choice(&thinking, "effort", 0, levels)];
    else
        out->effort = read_reasoning_effort(request);
}

bool kimi_read_options(const json_t *request, struct kimi_options *out, struct error *err)
{
    bool ok = true;
    const struct json_fields f = {.object = request, .code = ERR_INVALID, .ok = &ok, .err = err};
    *out = (struct kimi_options){0};
    read_thinking(&f, out);
    return ok;
}
