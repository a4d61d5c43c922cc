#include "text/template/builtins.h"

#include "base/alloc.h"

const struct builtin *builtin_find(struct value name, unsigned roles)
{
    static const struct builtin *const tables[] = {string_builtins, sequence_builtins, general_builtins,
                                                   test_builtins};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct builtin *b = tables[i]; b->name; b++)
            if (b->roles & roles && string_is(name, b->name))
                return b;
    return NULL;
}

const struct builtin *builtin_require(struct vm *vm, struct value name, enum role role)
{
    const struct builtin *b = builtin_find(name, role);
    if (!b) {
        name = value_need_string(vm, name);
        vm_fail_as(vm, ERR_UNSUPPORTED, "the %s '%.*s' is not supported",
                   role == ROLE_TEST ? "test" : "filter", (int)string_offset(vm, name, 80),
                   string_bytes(name));
    }
    return b;
}

unsigned builtin_method_role(struct value subject)
{
    return subject.kind == VALUE_STRING ? ROLE_STRING_METHOD
           : subject.kind == VALUE_DICT ? ROLE_DICT_METHOD
                                        : 0;
}

/* The parameter that an argument stands for, or -1. */
static int parameter_of(const struct builtin *b, size_t position, struct value name)
{
    for (int i = 0; i < MAX_PARAMETERS && b->parameters[i]; i++)
        if (name.kind == VALUE_NONE ? (size_t)i == position : string_is(name, b->parameters[i]))
            return i;
    return -1;
}

bool builtin_check(struct vm *vm, const struct builtin *b, struct value names)
{
    bool given[MAX_PARAMETERS] = {0};
    for (size_t i = 0; i < names.length; i++) {
        const struct value name = list_at(names, i);
        const int parameter = parameter_of(b, i, name);
        if (parameter >= 0 && given[parameter])
            return vm_fail_as(vm, ERR_CORRUPT, "'%s' gets '%s' twice", b->name, b->parameters[parameter]);
        if (parameter >= 0)
            given[parameter] = true;
        else if (!b->variadic && name.kind == VALUE_NONE)
            return vm_fail_as(vm, ERR_UNSUPPORTED, "'%s' with %zu arguments is not supported", b->name,
                              names.length);
        else if (!b->variadic)
            return vm_fail_as(vm, ERR_UNSUPPORTED, "the argument '%s' of '%s' is not supported",
                              string_bytes(name), b->name);
    }
    for (int i = 0; i < b->n_required; i++)
        if (!given[i])
            return vm_fail_as(vm, ERR_CORRUPT, "'%s' needs the argument '%s'", b->name, b->parameters[i]);
    return true;
}

struct value builtin_call(const struct builtin *b, struct call c)
{
    if (!vm_enter(c.vm))
        return UNDEFINED;
    c.variant = b->variant;
    for (int i = 0; i < MAX_PARAMETERS; i++) {
        c.args[i] = NONE;
        c.given[i] = false;
    }
    for (size_t i = 0; i < c.values.length; i++) {
        const int parameter = parameter_of(b, i, list_at(c.names, i));
        if (parameter >= 0) {
            c.args[parameter] = list_at(c.values, i);
            c.given[parameter] = true;
        }
    }
    const struct value result = b->run(&c);
    vm_leave(c.vm);
    return result;
}
