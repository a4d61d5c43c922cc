/* Compiles JSON Schemas into rules. The rules may take fewer texts than the schema does, but never more.
 * docs/schemas.md lists the keywords and the limits. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/grammar.h"

enum value_type {
    VALUE_NULL,
    VALUE_BOOLEAN,
    VALUE_NUMBER,
    VALUE_STRING,
    VALUE_ARRAY,
    VALUE_OBJECT,
    N_VALUE_TYPES
};
extern const char *const value_type_names[N_VALUE_TYPES];

enum schema_form {
    FORM_JSON,
    FORM_JSON_ARGUMENTS,   /* only objects */
    FORM_MARKED_ARGUMENTS, /* only objects, whose members stand one after another in markup */
    FORM_MARKED_VALUE,     /* of such a member: a string is raw text, and any other value is JSON */
};

/* The rules around a marked member:  before_key KEY" before_value[type] VALUE after_value */
struct markup {
    int before_key, before_value[N_VALUE_TYPES], after_value;
};

struct schema_compiler;

/* One compiler serves a request, whose schemas share a limit on work. `markup` may be NULL if no form needs
 * it. */
struct schema_compiler *schema_compiler_new(struct grammar *g, const struct markup *markup);
void schema_compiler_free(struct schema_compiler *c);

/* Returns a settled and viable rule, or RULE_NEVER with a message that begins with `field`. With
 * `best_effort`, keywords that cannot be enforced are passed over. */
int schema_compile(struct schema_compiler *c, const json_t *schema, const char *field, enum schema_form form,
                   bool best_effort, struct error *err);

/* The rule for any object at all, in one of the forms for arguments. */
int schema_any_object(struct schema_compiler *c, enum schema_form form);

/* The rule for any raw text that a pattern of our own does not match. Call it before any schema has used up
 * the work. */
int schema_text_without(struct schema_compiler *c, const char *pattern);
