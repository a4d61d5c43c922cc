/* The way in. A template passes through
 *
 *     lexer -> parser -> a tree (syntax.h) -> interpreter -> a string with marks
 *
 * and all stages compute with the values of value.h, within the limits of vm.h. */
#include "text/template.h"

#include "base/alloc.h"
#include "text/template/interpreter.h"

enum {
    MAX_SOURCE_BYTES = 1 << 20,

    /* Real templates search the conversation once for each message, so the allowance grows with the
     * variables: by this factor of the steps that it took to read them. */
    BASE_STEPS = 5000000,
    STEPS_PER_INPUT_STEP = 2000,
    MAX_STEPS = 500000000,
};

struct template
{
    struct vm constants;
    struct node *nodes;
    const struct node *body;
};

struct template *template_compile(const char *source, size_t length, struct error *err)
{
    if (length > MAX_SOURCE_BYTES) {
        error_set(err, ERR_UNSUPPORTED, "the template is longer than %d MiB", MAX_SOURCE_BYTES >> 20);
        return NULL;
    }
    struct template *t = xcalloc(1, sizeof *t);
    t->constants = (struct vm){.err = err, .max_steps = MAX_STEPS};
    t->body = syntax_parse(&t->constants, source, length, &t->nodes);
    if (t->constants.failed) {
        template_free(t);
        return NULL;
    }
    vm_freeze(&t->constants);
    return t;
}

void template_free(struct template *t)
{
    if (!t)
        return;
    nodes_free(t->nodes);
    vm_close(&t->constants);
    free(t);
}

static struct scope scope_from_json(struct vm *vm, const struct scope *outer, const json_t *object,
                                    bool foreign)
{
    const struct value variables = json_is_object(object) ? value_from_json(vm, object, foreign) : NONE;
    return variables.kind == VALUE_DICT ? (struct scope){outer, variables} : scope_new(vm, outer);
}

bool template_render(const struct template *t, const json_t *trusted, const json_t *untrusted,
                     struct rendered *out, struct error *err)
{
    struct vm vm = {.err = err, .max_steps = MAX_STEPS};
    const struct scope theirs = scope_from_json(&vm, NULL, untrusted, true);
    const struct scope ours = scope_from_json(&vm, &theirs, trusted, false);
    vm.max_steps = MIN(BASE_STEPS + STEPS_PER_INPUT_STEP * vm.n_steps, MAX_STEPS);

    struct interpreter in = {.vm = &vm};
    struct value text;
    interpreter_capture(&in, &ours, t->body, &text);
    if (!vm.failed) {
        buffer_add(&out->text, text.block->bytes, text.length);
        buffer_add(&out->foreign, text.block->marks, text.length);
    } else if (err->code != ERR_NO_ROOM) { /* `map` and `select` make the compiler's checks only now */
        err->code = ERR_INVALID;
    }
    vm_close(&vm);
    return !vm.failed;
}

void rendered_free(struct rendered *r)
{
    buffer_free(&r->text);
    buffer_free(&r->foreign);
}
