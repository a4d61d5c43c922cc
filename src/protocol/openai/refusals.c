#include "protocol/openai/refusals.h"

#include "protocol/parameters.h"

#define OFF "[false]"
#define EMPTY "[[], {}, \"\"]"

static const char use_format[] = "use response_format in a chat completion";
static const char use_tools[] = "use tools and tool_choice in a chat completion";
static const char use_effort[] = "use reasoning_effort";

static const struct refusal of_generation[] = {
    /* vLLM's */
    {"allowed_token_ids", NULL, "use logit_bias"},
    {"bad_words", EMPTY, "use logit_bias"},
    {"guided_choice", NULL, use_format},
    {"guided_grammar", NULL, use_format},
    {"guided_json", NULL, use_format},
    {"guided_regex", NULL, use_format},
    {"include_stop_str_in_output", OFF, NULL},
    {"length_penalty", "[1]", NULL},
    {"logits_processors", EMPTY, NULL},
    {"logprob_token_ids", EMPTY, NULL},
    {"prompt_embeds", NULL, NULL},
    {"prompt_logprobs", NULL, "use echo and logprobs on /v1/completions"},
    {"repetition_detection", EMPTY, NULL},
    {"return_prompt_text", OFF, "use /tokenize and /detokenize"},
    {"skip_special_tokens", "[true]", "use return_token_ids"},
    {"structural_tag", NULL, use_format},
    {"structured_outputs", EMPTY, use_format},
    {"thinking_token_budget", "[-1]", use_effort},
    {"truncate_prompt_tokens", NULL, "shorten the prompt"},
    {"use_beam_search", OFF, NULL},
    {"watermarking", OFF, NULL},
    /* llama.cpp's */
    {"dry_multiplier", "[0]", NULL},
    {"dynatemp_range", "[0]", NULL},
    {"grammar", EMPTY, use_format},
    {"json_schema", NULL, use_format},
    {"lora", EMPTY, NULL},
    {"mirostat", "[0]", NULL},
    {"n_cmpl", "[1]", "use n"},
    {"n_indent", "[0]", NULL},
    {"n_predict", "[-1]", "use max_tokens"},
    {"n_probs", "[0]", "use logprobs"},
    {"post_sampling_probs", OFF, NULL},
    {"repeat_last_n", "[-1]", "penalties cover the whole context"},
    {"repeat_penalty", "[1]", "use repetition_penalty"},
    {"samplers", NULL, NULL},
    {"t_max_predict_ms", "[0, -1]", NULL},
    {"tfs_z", "[1]", NULL},
    {"top_n_sigma", "[0, -1]", NULL},
    {"typical_p", "[1]", NULL},
    {"xtc_probability", "[0]", NULL},
    /* other servers' */
    {"ebnf", NULL, use_format},
    {"max_new_tokens", NULL, "use max_tokens"},
    {"no_repeat_ngram_size", "[0]", NULL},
    {"regex", NULL, use_format},
    {"top_a", "[0]", NULL},
    {0},
};

static const struct refusal of_rendering[] = {
    {"add_generation_prompt", "[true]", NULL},
    {"add_special_tokens", OFF, "the chat format adds those that the model needs"},
    {"chat_template", NULL, NULL},
    {"continue_final_message", OFF, "mark the last message with \"partial\": true"},
    {"documents", EMPTY, "put them in a message"},
    {"enable_thinking", NULL, use_effort},
    {"function_call", "[\"none\", \"auto\"]", use_tools},
    {"functions", EMPTY, use_tools},
    {"reasoning", EMPTY, use_effort},
    {0},
};

static const struct refusal of_chat[] = {
    {"audio", NULL, "replies are text"},
    {"echo", OFF, NULL},
    {"include_reasoning", "[true]", NULL},
    {"modalities", "[[\"text\"], []]", "replies are text"},
    {"moderation", NULL, NULL},
    {"reasoning_format", "[\"auto\", \"deepseek\"]", "reasoning comes in reasoning_content"},
    {"verbosity", "[\"medium\"]", "ask for the length in a message"},
    {"web_search_options", NULL, "declare a search tool of your own"},
    {0},
};

static const struct refusal of_text[] = {
    {"response_format", "[{\"type\": \"text\"}]", use_format},
    {"suffix", "[\"\"]", "write the model's fill-in tokens into the prompt"},
    {"tools", EMPTY, use_tools},
    {"top_logprobs", "[0]", "give the number in logprobs"},
    {0},
};

static void refuse_for_generation(const struct json_fields *body)
{
    parameters_refuse(body, of_generation);

    /* Whether these two change anything depends on their neighbours. */
    const int64_t n = json_field_int(body, "n", 1, INT64_MIN, INT64_MAX);
    if (json_field_int(body, "best_of", n, 1, INT32_MAX) != n)
        parameters_refuse(body, (struct refusal[]){{"best_of", "[]", "it must equal n"}, {0}});
    const json_t *stop = json_member(body->object, "stop");
    const bool never_stops =
        json_field_bool(body, "ignore_eos", false) && !json_is_string(stop) &&
        json_array_size(stop) + json_array_size(json_member(body->object, "stop_token_ids")) == 0;
    if (json_field_int(body, "min_tokens", 0, 0, INT32_MAX) > 0 && !never_stops)
        parameters_refuse(body,
                          (struct refusal[]){{"min_tokens", "[]", "use ignore_eos, without stop"}, {0}});
}

void refuse_for_rendering(const struct json_fields *body)
{
    parameters_refuse(body, of_rendering);
}

void refuse_for_chat(const struct json_fields *body)
{
    refuse_for_generation(body);
    parameters_refuse(body, of_chat);
}

void refuse_for_text(const struct json_fields *body)
{
    refuse_for_generation(body);
    parameters_refuse(body, of_text);
}
