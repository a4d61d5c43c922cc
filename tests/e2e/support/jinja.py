"""Jinja2 as transformers sets it up for chat templates, and seeded random templates to compare on."""

import json
from datetime import datetime
from functools import cache

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment


class Generation(Extension):
    tags = frozenset(["generation"])

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return nodes.CallBlock(self.call_method("emit"), [], [], body)

    def emit(self, caller):
        return caller()


def raise_exception(message):
    raise TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
)
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals["raise_exception"] = raise_exception
ENVIRONMENT.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)

compile_template = cache(ENVIRONMENT.from_string)

VARIABLES = {
    "s": " Hé, wörld\u2003-中\n'x' ",
    "t": 'a,b,,A"\\\x00\x7f\r\n🙂\u200b',
    "e": "",
    "n": 7,
    "z": 0,
    "f": -2.5,
    "yes": True,
    "nil": None,
    "ints": [3, -1, 2, 3, 0],
    "words": ["b", "A", "a", " é ", ""],
    "d": {"b": 1, "A": [1.5, None, {}], "role": "x", "é": {"k": False}},
    "rows": [{"role": "user", "n": 2}, {"role": "Tool", "n": 1, "id": "x"}, {"role": "user", "n": 1}],
}

# A grammar: a capital letter between dollar signs stands for one of that letter's choices. S is a string,
# N a number, I a small integer, L a list, B a truth value, A anything, and X an expression that may fail.
LEAVES = {
    "S": "s; t; e; 'a'; ','; ' '; \"b\" 'A'; 'é\\n'; '\\x41\\u4e2d\\101'; rows[1].role; words.3",
    "N": "n; z; f; yes; 2; 3; 0.1; 1e3; 1_0; ints[1]",
    "I": "0; 1; 2; -1; -2; 5; -30; n",
    "L": "ints; words; rows; ints[:0]",
    "B": "true; False; yes",
    "A": "nil; none; missing; d; d.A; d['é']; d.nothing; (); s; n; f; words",
    "X": "missing",
}
RULES = {
    "S": """$S$ + $S$; $A$ ~ $A$; ($S$) * $I$; (s ~ $S$)[$I$:$I$]; (t ~ $S$)[$I$::$I$ or 3]; ($A$) | string;
        ($A$) | trim; ($S$) | trim($S$); ($S$).strip($S$); ($S$).lstrip(); ($S$).rstrip($S$); ($A$) | upper;
        ($S$).lower(); ($S$) | title; ($S$).title(); ($S$) | capitalize; ($S$).replace($S$, $S$);
        ($A$) | replace($S$, $A$, $I$); ($L$) | join($S$); ($S$).join(words); ($S$) | reverse;
        ($S$) | indent($I$, $B$, blank=$B$); ($L$) | tojson; [d, $S$, $N$] | tojson($B$, $I$, sort_keys=$B$);
        ($S$).removeprefix($S$); ($S$).removesuffix($S$); '{{{1}}} {0}{k}'.format($A$, $A$, k=$S$)""",
    "N": """$N$ + $N$; $N$ - $N$; $N$ * $N$; $N$ / $N$; $N$ // $N$; $N$ % $N$; (n ** 2 ** $I$); -$N$; +$N$;
        ($N$); ($N$) | abs; ($N$) | int; ($N$) | string | float; ($S$) | int($I$); ($S$) | length;
        ($L$) | count; ($S$).find($S$); ($S$).rfind($S$); ($S$).count($S$); ints | sum;
        rows | sum('n', $I$)""",
    "L": """[$A$, $A$]; $L$ + $L$; ($L$) * $I$; ($L$)[$I$:]; ($L$)[:$I$]; ($L$)[$I$:$I$:$I$ or -1];
        ($S$) | list; ($S$).split(); ($S$).split($S$, $I$); ($S$).rsplit($S$, $I$);
        ($S$).rsplit(none, $I$); ($S$).split(maxsplit=$I$); ($S$).splitlines($B$);
        range($I$, $I$, $I$) | list; ($L$) | sort($B$, $B$); rows | sort(attribute='n', reverse=$B$);
        d | dictsort($B$); d.items() | list; d.values() | list; ($L$) | unique | list;
        ($L$) | reverse | list; ($L$) | select | list; ($L$) | reject('string') | list;
        rows | selectattr('n', '>', $N$) | list; rows | rejectattr('id') | list;
        ($L$) | map('trim') | list; rows | map(attribute='id', default=$A$) | list;
        ($L$) | select('in', $L$) | list""",
    "B": """not $A$; $A$ == $A$; $A$ != $A$; $N$ < $N$ <= $N$; $S$ >= $S$; $L$ > $L$; $S$ in $S$;
        $A$ not in $L$; $S$ in d; ($S$).startswith($S$); ($S$).endswith(($S$, $S$)); (($A$) is defined);
        (($A$) is not none); (($A$) is string); (($A$) is number); (($A$) is integer); (($A$) is float);
        (($A$) is mapping); (($A$) is iterable); (($A$) is sequence); (($A$) is boolean); (($A$) is true);
        (($A$) is sameas false); (($N$) is odd); ($N$) is divisibleby 3""",
    "A": """$S$; $N$; $L$; ($B$); ($A$ and $A$); ($A$ or $A$); ($A$ if $B$ else $A$); ($A$ if $A$);
        ($S$, $N$); ($S$,); {$S$: $A$, $I$: $A$}; ($L$)[$I$]; ($S$)[$I$]; ($L$) | first; ($S$) | last;
        ($L$) | max; ($L$) | min; ($A$) | default($A$); ($A$) | d($A$, true); d.get($S$, $A$);
        dict(d, b=$A$)""",
    "X": """$A$; $S$; $L$; $B$; ($A$) + ($A$); ($A$) * ($A$); ($A$) < ($A$); ($A$) in ($A$);
        ($A$)[$A$]; ($A$).role;
        ($A$) | length; ($A$) | list; ($A$) | tojson; ($A$) | int; ($A$) | first; ($A$) | items | list;
        ($A$).strip(); ($A$).get($A$); -($A$); ($A$) | select | list; ($A$) | join""",
}


def random_expression(rng, symbol="X", depth=3):
    choices = RULES if depth > 0 and (symbol == "X" or rng.random() < 0.7) else LEAVES
    pieces = rng.choice(choices[symbol].split(";")).strip().split("$")
    pieces[1::2] = [random_expression(rng, inner, 0 if inner == "I" else depth - 1) for inner in pieces[1::2]]
    return "".join(pieces)


def random_layout(rng, depth=2):
    """Text, comments and blocks, with every kind of white space and of sign around their tags."""

    def tag(start, inside, end):
        last_sign = rng.choice(["", "", "-", "" if end == "}}" else "+"])
        return f"{start}{rng.choice(['', '', '-', '+'])} {inside} {last_sign}{end}"

    def piece():
        match rng.randrange(8 if depth else 7):
            case 0:
                return tag("{{", "n", "}}")
            case 1:
                return tag("{#", "a {{ note\n", "#}")
            case 7:
                return tag("{%", "if yes", "%}") + random_layout(rng, depth - 1) + tag("{%", "endif", "%}")
        return rng.choice([" ", "  ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "x", "}"])

    return "".join(piece() for _ in range(rng.randrange(8)))
