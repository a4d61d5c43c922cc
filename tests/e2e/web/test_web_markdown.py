"""What the page makes of a model's text: Markdown, hostile output, and long replies."""

import pytest
from playwright.sync_api import expect

from support.scripted_server import delta, finish

# Writes the text in pieces. Gives a sketch of the tree, and how many nodes and characters were ever added.
DRAW = """async ([text, size]) => {
  const { Markdown } = await import("./web/markdown.js");
  const view = new Markdown();
  const observer = new MutationObserver(() => {});
  observer.observe(view.node, { childList: true, subtree: true });
  let work = 0;
  for (let at = 0; at < text.length; at += size) {
    view.write(text.slice(at, at + size));
    for (const { addedNodes } of observer.takeRecords())
      for (const node of addedNodes) work += 1 + node.textContent.length;
  }
  const unfinished = view.node.textContent;
  view.end();
  const sketch = (node) => {
    if (node instanceof Text) return node.data;
    const inside = [...node.childNodes].map(sketch).join("");
    if (node.matches(".line")) return inside + (node.nextSibling && !node.closest("pre") ? "/" : "");
    if (node.matches("div, span, thead, tbody, pre, figure")) return inside;
    const detail = node.href ?? node.getAttribute("start") ?? node.className.replace("start", "");
    return node.matches("button") ? "" : `${node.localName}${detail && " " + detail}{${inside}}`;
  };
  return { sketch: sketch(view.node), work, unfinished };
}"""

SKETCHES = {
    "one\r\ntwo\n\nthree": "p{one/two}p{three}",
    "# Top #\n### C#\n#tag\n---": "h3{Top}h5{C#}p{#tag}hr{}",
    "*a* __b__ ***c*** ~~d~~ **e *f* g**": "p{em{a} strong{b} em{strong{c}} del{d} strong{e em{f} g}}",
    "snake_case_name, 2*3*4, a * b * c, ~5, **open": "p{snake_case_name, 2*3*4, a * b * c, ~5, **open}",
    "`*a*` `` ` `` \\*b\\* `open": "p{code{*a*} code{`} *b* `open}",
    "**注意：**中文": "p{strong{注意：}中文}",
    "- a\n  - b\n\n  c\n- d\ne": "ul{li{p{a}ul{li{p{b}}}p{c}}li{p{d}}}p{e}",
    "3. a\n  * b\n\n4. c": "ol 3{li{p{a}ul{li{p{b}}}}li{p{c}}}",
    "> a\n> > b\n> - c\n\n> d": "blockquote{p{a}blockquote{p{b}}ul{li{p{c}}}}blockquote{p{d}}",
    "```c\n# *a*\n\n\tb\n```\nc": "figcaption{c}code{# *a*\n\n\tb\n}p{c}",
    "````\n```\n````": "figcaption{}code{```\n}",
    "1. a\n   ~~~\n    b\n   ~~~\n2. c": "ol 1{li{p{a}figcaption{}code{ b\n}}li{p{c}}}",
    "```\nnever closed": "figcaption{}code{never closed\n}",
    "x\n| a | b |\n|---|--:|\n| `1\\|2` |\n| 3 | 4 | 5 |\ny": (
        "p{x}table{tr{th{a}th end{b}}tr{td{code{1|2}}td end{}}tr{td{3}td end{4 | 5}}}p{y}"
    ),
    "a | b\n--- | x": "p{a | b/--- | x}",
    '[*a*](https://a.test/b_(c) "t") <mailto:x@a.test>': (
        "p{a https://a.test/b_(c){em{a}} a mailto:x@a.test{mailto:x@a.test}}"
    ),
    "(see **http://a.test/x_y**).": "p{(see strong{a http://a.test/x_y{http://a.test/x_y}}).}",
    "![cat](https://a.test/cat.png)": "p{a https://a.test/cat.png{cat}}",
}

HOSTILE = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)><svg onload=alert(1)><iframe srcdoc=x></iframe>",
    "</div><style>body{display:none}</style><base href=//a.test><meta http-equiv=refresh content=0>",
    "&lt;b&gt; &#60; <!-- hidden -->",
    "[a](javascript:alert(1))",
    "[a](JaVaScRiPt:alert(1)) [a](\x01javascript:alert(1)) [a](java&#115;cript:alert(1))",
    "[a](data:text/html,x) [a](vbscript:x) [a](file:///x) [a](blob:x) <javascript:alert(1)>",
    "[a](/v1/models) [a](//a.test) ![a](data:image/png;base64,AAAA)",
]


def test_markdown_is_the_same_however_it_is_cut(tab):
    for text, sketch in SKETCHES.items():
        for size in (1, 2, 3, 7, len(text)):
            assert tab.page.evaluate(DRAW, [text, size])["sketch"] == sketch, (text, size)


def test_markup_and_unsafe_links_stay_text(tab, model):
    text = "\n".join(HOSTILE)
    model.answer(delta(reasoning_content=text), delta(content=text), finish())
    tab.ask(text)
    for _ in ("as it came", "from storage"):
        assert tab.prompts.last.text_content() == text
        assert tab.replies.last.locator(".line").all_text_contents() == 2 * HOSTILE
        assert tab.page.locator(".prompt *, .markdown :not(p, .line)").count() == 0
        tab.page.reload()


def test_nothing_escapes_a_link_a_table_or_a_language_name(tab, model):
    image, quoted = "![x](https://a.test/?secret)", '[y](https://a.test/"onclick="alert(1))'
    model.say(f'{image} {quoted}\n\n| <b>x</b> |\n|-|\n\n```"><img/src=x>\n</code><img src=x>\n```')
    tab.ask("hi")
    assert tab.text.locator("img, b, [onclick]").count() == 0
    links = tab.text.get_by_role("link").evaluate_all("links => links.map(a => [a.href, a.rel])")
    addresses = ["https://a.test/?secret", "https://a.test/%22onclick=%22alert(1)"]
    assert links == [[address, "noopener noreferrer"] for address in addresses]


def test_the_browser_itself_refuses_html_strings_and_other_origins(tab, tiny_server):
    slip = "() => { try { document.body.innerHTML = '<b>x</b>' } catch (error) { return error.name } }"
    assert tab.page.evaluate(slip) == "TypeError"
    leak = "url => fetch(url, { mode: 'no-cors' }).then(() => 'sent', () => 'refused')"
    assert tab.page.evaluate(leak, f"{tiny_server.url}/health") == "refused"
    tab.faults.clear()


def test_floods_of_marks_leave_a_shallow_page_that_fits(tab, model):
    marks = ["> ", "- ", "*a ", "[a](", "[", "`` ` ", "|", "http://", " ", "#", "x"]
    model.say("".join(f"{mark * 3000}middle{' a*' * 500}\n\n" for mark in marks) + "the end")
    tab.ask("hi")
    expect(tab.text.locator("> p").last).to_have_text("the end")
    assert tab.text.evaluate("node => node.querySelector(':scope' + ' > *'.repeat(40))") is None
    assert tab.page.locator("#scroller").evaluate("node => node.scrollWidth <= node.clientWidth")


def test_drawing_grows_in_proportion_to_the_reply(tab):
    for start, unit in [
        ("", "A *short* paragraph.\n\n"),
        ("", "One paragraph of many lines.\n"),
        ("", "One **line** without an end. "),
        ("", "- An item of one list\n"),
        ("```\n", "a line of one block\n"),
        ("```\n", "one line of code; "),
        ("a|b\n-|-\n", "| a row | of one table |\n"),
    ]:
        short, long = (tab.page.evaluate(DRAW, [f"{start}{unit * n}last", 17]) for n in (200, 1600))
        assert long["work"] < 10 * short["work"], unit
        assert long["unfinished"].strip().endswith("last")
        assert long["sketch"] == tab.page.evaluate(DRAW, [f"{start}{unit * 1600}last", 10**6])["sketch"]


@pytest.mark.parametrize("secure", [True, False])
def test_code_and_replies_are_copied_as_written(tab, model, secure):
    code = "if (a < b)\n\n\treturn '**é**';\n"
    model.say(f"Try:\n```c\n{code}```")
    tab.ask("hi")
    if not secure:
        tab.page.evaluate("navigator.clipboard.writeText = undefined")
    for name, copied in {"Copy code": code, "Copy reply": f"Try:\n```c\n{code}```"}.items():
        tab.button(name).click()
        expect(tab.page.get_by_role("status")).to_have_text("Copied")
        assert tab.clipboard() == copied
