"""cairn.h, the shared object, and the JSON that passes through them."""

import ctypes
import json
import re

from pycparser import c_ast, c_generator, c_parser

from compat import examples
from compat.facts import literals
from compat.inputs import Inquiry
from compat.survey_requests import REQUEST_SOURCES
from support.program import ROOT, Program

INCLUDE = ROOT / "include"
STANDARD_TYPES = ["bool", "size_t", *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64))]


def nodes_of(node):
    yield node
    for child in node:
        yield from nodes_of(child)


def spelling(node):
    """A type, without the names that it declares."""
    for inner in nodes_of(node):
        if isinstance(inner, c_ast.TypeDecl):
            inner.declname = None
        if isinstance(inner, c_ast.Struct | c_ast.Union | c_ast.Enum) and inner.name:
            setattr(inner, "values" if isinstance(inner, c_ast.Enum) else "decls", None)
    return c_generator.CGenerator().visit(c_ast.Typename(None, [], None, node))


def header(site):
    facts, cc = site.pair("header")[0], Program("cc")
    own = re.sub(r"#include <.*>", "", (INCLUDE / "cairn.h").read_text())
    code = cc("-E", "-P", "-D__attribute__(x)=", "-", input=own).stdout
    tree = c_parser.CParser().parse("".join(f"typedef int {name};" for name in STANDARD_TYPES) + code)
    declarations = tree.ext[len(STANDARD_TYPES) :]

    numbers = {}  # {subject: a C expression}
    for node in [inner for declaration in declarations for inner in nodes_of(declaration)]:
        if isinstance(node, c_ast.Enumerator):
            numbers[f"enumerator {node.name}"] = node.name
        elif isinstance(node, c_ast.Struct) and node.decls:
            assert node.name, "give each struct of cairn.h a tag"
            numbers[f"struct {node.name} size"] = f"sizeof(struct {node.name})"
            for field in node.decls:
                numbers[f"struct {node.name}.{field.name} offset"] = (
                    f"offsetof(struct {node.name}, {field.name})"
                )
                facts.add(f"struct {node.name}.{field.name}", spelling(field.type))
    for node in declarations:
        if node.name:
            facts.add(
                f"{'typedef' if isinstance(node, c_ast.Typedef) else 'function'} {node.name}",
                spelling(node.type),
            )
    for name in re.findall(r"#define (CAIRN_\w+)", cc("-E", "-dM", "-", input=own).stdout):
        facts.add(f"macro {name}")

    prints = "".join(f'printf("%lld\\n", (long long)({number}));' for number in numbers.values())
    program = f'#include <stddef.h>\n#include <stdio.h>\n#include "cairn.h"\nint main(void) {{ {prints} }}'
    cc("-I", INCLUDE, "-x", "c", "-", "-o", site.folder / "layout", input=program)
    for subject, number in zip(numbers, Program(site.folder / "layout")().stdout.split(), strict=True):
        facts.add(subject, number)

    shared = site.build / "libcairn.so"
    for kind, name in re.findall(r" ([^A]) (\S+)\n", Program("nm")("-D", "--defined-only", shared).stdout):
        facts.add(f"exported {name.replace('@@', '@')}", "function" if kind == "T" else "data")
    facts.add("soname", *re.findall(r"SONAME +(\S+)", Program("objdump")("-p", shared).stdout))


class Error(ctypes.Structure):
    _fields_ = [("kind", ctypes.c_char_p), ("message", ctypes.c_char * 1024)]


class Library:
    """Calls libcairn.so as a program does that was built against the first release."""

    def __init__(self, path):
        self.c, self.error = ctypes.CDLL(str(path)), Error()
        self.c.cairn_open.restype = self.c.cairn_generate.restype = self.c.cairn_score.restype = (
            ctypes.c_void_p
        )

    def open(self, folder, options):
        model = self.c.cairn_open(bytes(folder), json.dumps(options).encode(), ctypes.byref(self.error))
        return model and ctypes.c_void_p(model)

    def call(self, function, model, request):
        callback = [None, None] if function == "cairn_generate" else []
        text = getattr(self.c, function)(
            model, json.dumps(request).encode(), *callback, ctypes.byref(self.error)
        )
        value = text and json.loads(ctypes.string_at(text))
        self.c.cairn_free(ctypes.c_void_p(text))
        return value

    def refusal(self, result, passing):
        """Of the last call. An error of the kind `passing` comes only after the input has been taken."""
        return None if result or self.error.kind.decode() == passing else self.error.message.decode()


def library(site):
    c, (facts, recorded) = Library(site.build / "libcairn.so"), site.pair("library")

    def options_refusal(options):
        return c.refusal(c.open(site.folder / "no model", options), "not_found")

    inquiry = Inquiry(
        "cairn_open", options_refusal, literals("request/*.c", "engine/device.c"), facts, recorded
    )
    inquiry.explore({"memory": "6G", "image_memory": "1G"})
    inquiry.explore({"device": "ascend", "experts": "int4", "no_fuse": "all"})

    model = c.open(site.model, {"threads": 1, "max_context": 8})
    assert model, c.error.message
    for function in ("cairn_generate", "cairn_score"):

        def refusal(request, function=function):
            return c.refusal(c.call(function, model, request), "no_room")

        inquiry = Inquiry(function, refusal, literals(*REQUEST_SOURCES), facts, recorded)
        for request in (
            {"messages": [examples.user()]},
            {"prompt": "longer than the context"},
            {"prompt": [1] * 9},
        ):
            inquiry.explore(request)
    c.c.cairn_close(model)

    model = c.open(site.model, {"threads": 1})
    tools = {"tools": [examples.typed("function", function=examples.FUNCTION)], "tool_choice": "required"}
    chat = {
        "messages": [examples.user()],
        "parallel_tool_calls": False,
        "max_tokens": 600,
        "seed": 1,
    } | examples.BRIEF
    for function, request in [
        ("cairn_generate", chat | tools),
        ("cairn_generate", {"prompt": "Hi", "max_tokens": 1, "ignore_eos": True, "seed": 1}),
        ("cairn_score", {"prompt": "Hi there", "greedy": 1}),
    ]:
        facts.add_shape(f"{function} returns", c.call(function, model, request))
    for cause, fail in {
        "a bad option": lambda: c.open(site.model, {"threads": "many"}),
        "a bad request": lambda: c.call("cairn_generate", model, {}),
        "a missing model": lambda: c.open(site.folder / "no model", {}),
        "too little memory": lambda: c.open(site.model, {"memory": "1M"}),
    }.items():
        assert not fail()
        facts.add(f"error.kind for {cause}", c.error.kind.decode())
    c.c.cairn_close(model)
