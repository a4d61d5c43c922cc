#include "text/grammar/schema.h"

#include <string.h>

#include "base/alloc.h"
#include "text/grammar/compiler.h"

/* A unit of work is some tens of nanoseconds or of bytes. */
enum { MAX_WORK = 10000000, RULE_WORK = 10 };

struct pending_set {
    struct schemas set;
    enum schema_form form;
    int rule; /* a choice, empty so far */
};

struct schema_compiler *schema_compiler_new(struct grammar *g, const struct markup *markup)
{
    struct schema_compiler *c = xmalloc(sizeof *c);
    *c = (struct schema_compiler){.g = g, .work_left = MAX_WORK, .automata = json_object(), .ok = true};
    c->comma = grammar_spaced(g, ',');
    c->colon = grammar_spaced(g, ':');
    c->quote = grammar_text(g, "\"");
    if (markup)
        c->markup = *markup;
    return c;
}

void schema_compiler_free(struct schema_compiler *c)
{
    if (!c)
        return;
    json_decref(c->automata);
    free(c);
}

int rule_for_set(struct schema_compiler *c, struct schemas set, enum schema_form form)
{
    for (size_t i = 0; i < set.count; i++) /* all references to one place share its rule */
        if (keywords_only_refer(set.all[i]))
            set.all[i] = compiler_follow(c, json_member(set.all[i], "$ref"));
    struct buffer key = {0};
    buffer_printf(&key, "%d", form);
    FOR_SCHEMAS (schema, &set)
        buffer_printf(&key, " %p", (const void *)schema);
    compiler_spend(c, key.length);
    int rule = (int)json_integer_value(json_object_get(c->rules, key.data));
    if (rule) {
        schemas_free(&set);
    } else {
        rule = grammar_add(c->g, (struct rule){.kind = RULE_CHOICE});
        json_object_set_new_nocheck(c->rules, key.data, json_integer(rule));
        c->pending = xgrow(c->pending, &c->pending_capacity, c->n_pending + 1, sizeof *c->pending);
        c->pending[c->n_pending++] = (struct pending_set){set, form, rule};
    }
    buffer_free(&key);
    return rule;
}

/* A schema that takes only this array or object, by way of the usual keywords. */
static json_t *schema_of_constant(json_t *value)
{
    json_t *inner = json_is_array(value) ? json_array() : json_object(), *member;
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_append_new(inner, json_pack("{s:O}", "const", json_array_get(value, i)));
    if (json_is_array(value))
        return json_pack("{s:o, s:b, s:I}", "prefixItems", inner, "items", false, "minItems",
                         (json_int_t)json_array_size(value));
    json_t *names = json_array();
    const char *name;
    json_object_foreach (value, name, member) {
        json_object_set_new_nocheck(inner, name, json_pack("{s:O}", "const", member));
        json_array_append_new(names, json_string_nocheck(name));
    }
    return json_pack("{s:o, s:o, s:b}", "properties", inner, "required", names, "additionalProperties",
                     false);
}

static int rule_for_container(struct schema_compiler *c, const struct variant *v, enum schema_form form)
{
    struct schemas parts = {0};
    FOR_SCHEMAS (part, &v->of->parts)
        schemas_add(&parts, part);
    if (v->constant)
        schemas_add(&parts, compiler_keep(c, schema_of_constant((json_t *)v->constant)));
    const int rule = v->type == VALUE_ARRAY ? rule_for_array(c, &parts) : rule_for_object(c, &parts, form);
    schemas_free(&parts);
    return rule;
}

static int rule_for_variant(struct schema_compiler *c, const struct variant *v, enum schema_form form)
{
    const struct schemas *parts = &v->of->parts;
    if (v->type != VALUE_OBJECT && (form == FORM_JSON_ARGUMENTS || form == FORM_MARKED_ARGUMENTS))
        return RULE_NEVER;
    if (v->type == VALUE_ARRAY || v->type == VALUE_OBJECT)
        return rule_for_container(c, v, form);
    if (v->type == VALUE_STRING && form == FORM_MARKED_VALUE)
        return v->constant
                   ? grammar_literal(c->g, json_string_value(v->constant), json_string_length(v->constant))
                   : rule_for_string(c, parts, STRING_RAW, false, NULL, 0);
    if (v->constant)
        return rule_for_constant(c, v->constant);
    if (v->type == VALUE_STRING)
        return IN_TURN(c->g, c->quote, rule_for_string(c, parts, STRING_JSON, false, NULL, 0));
    return grammar_number(c->g, range_of(c, parts, !(v->type_bits & TYPE_FRACTION)));
}

static void compile_set(struct schema_compiler *c, const struct pending_set *p)
{
    struct grammar *g = c->g;
    struct variants variants = variants_of(c, &p->set);
    struct id_list by_type[N_VALUE_TYPES] = {0}, all = {0};
    for (size_t i = 0; i < variants.count && c->ok; i++) {
        const size_t n_rules = g->n_rules;
        id_list_add(&by_type[variants.all[i].type], rule_for_variant(c, &variants.all[i], p->form));
        compiler_spend(c, RULE_WORK * (g->n_rules - n_rules));
    }
    for (int type = 0; type < N_VALUE_TYPES; type++) {
        struct id_list *rules = &by_type[type];
        if (p->form != FORM_MARKED_VALUE)
            id_list_extend(&all, rules->ids, rules->count);
        else if (rules->count > 0)
            id_list_add(&all, IN_TURN(g, c->markup.before_value[type],
                                      grammar_group(g, RULE_CHOICE, rules->ids, rules->count),
                                      c->markup.after_value));
        id_list_free(rules);
    }
    g->rules[p->rule].parts = all;
    variants_free(&variants);
}

int schema_compile(struct schema_compiler *c, const json_t *schema, const char *field, enum schema_form form,
                   bool best_effort, struct error *err)
{
    grammar_settle(c->g);
    const size_t n_rules = c->g->n_rules;
    c->root = schema;
    c->field = field;
    c->best_effort = best_effort;
    c->ok = true;
    c->err = err;
    c->rules = json_object();
    c->made = json_array();
    struct schemas set = {0};
    schemas_add(&set, schema);
    const int rule = rule_for_set(c, set, form);
    for (size_t i = 0; i < c->n_pending; i++) {
        struct pending_set p = c->pending[i];
        if (c->ok)
            compile_set(c, &p);
        schemas_free(&p.set);
    }
    free(c->pending);
    c->pending = NULL;
    c->n_pending = c->pending_capacity = 0;
    json_decref(c->rules);
    json_decref(c->made);
    if (c->ok && !grammar_settle(c->g))
        compiler_fail(c, ERR_UNSUPPORTED, NULL, " nests too deeply to enforce");
    if (c->ok && !c->g->rules[rule].is_viable)
        compiler_fail(c, ERR_INVALID, NULL,
                      " allows no %s that cairn can write: its demands contradict each other, or require "
                      "themselves without end",
                      form == FORM_JSON ? "value" : "object");
    if (c->ok)
        return rule;
    grammar_truncate(c->g, n_rules);
    return RULE_NEVER;
}

int schema_any_object(struct schema_compiler *c, enum schema_form form)
{
    if (!c->any_object[form]) {
        const int64_t work_left = c->work_left; /* this one may not fail */
        struct error unused;
        c->work_left = MAX_WORK;
        c->any_object[form] = schema_compile(c, json_true(), "", form, false, &unused);
        c->work_left = work_left;
    }
    return c->any_object[form];
}

int schema_text_without(struct schema_compiler *c, const char *pattern)
{
    const struct pattern_use use = {pattern, strlen(pattern), true, NULL};
    return rule_for_string(c, &(struct schemas){0}, STRING_RAW, false, &use, 1);
}
