"""Patches and Markdown as the page gets them."""

import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from coding_jobs_dispatcher.web.markdown import markdown_tree
from coding_jobs_dispatcher.web.patches import files_in, lines_of
from tests.support.landing import LINES

PIECES = [
    "<b>",
    "<script>",
    "[a](",
    "![a](",
    "javascript:x",
    "https://a.test",
    "data:x",
    "//a.test",
    "/api",
    ")",
    "<",
    ">",
]
PIECES += ["\n", "\n\n", "```py\n", "`", "*" * 50, "> " * 30, "# ", "1. ", "|a|\n|:-|\n", "[r]: ", "[r]", "&lt;", "x"]
HARMLESS = {"p", "a", "br", "hr", "em", "strong", "s", "code", "pre", "span", "h3", "ul", "ol", "li", "blockquote"}
HARMLESS |= {"table", "thead", "tbody", "tr", "th", "td"}


def text_of(nodes):
    return "".join(node if isinstance(node, str) else text_of(node[2:]) for node in nodes)


def elements(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield node
            yield from elements(node[2:])


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_markdown_gives_only_harmless_elements(text):
    for tag, attributes, *_ in elements(markdown_tree(text)):
        assert tag in HARMLESS
        assert set(attributes) <= {"href", "title", "target", "rel", "class", "start"}
        assert attributes.get("href", "https://").startswith("https://")


def test_markdown_that_would_swell_is_shown_as_it_was_written():
    nested, table = "**" * 3000 + "x" + "**" * 3000, "|a" * 100 + "\n" + "|-" * 100 + "\n" + "x\n" * 100
    for text in (nested, table):
        assert markdown_tree(text) == [["pre", {}, text]]
    assert [tag for tag, *_ in elements(markdown_tree("[r]: https://a.test\n\n[r] [r]"))] == ["p", "p"]


def test_a_patch_is_split_into_files_and_numbered_pages(own_machine):
    machine, repo = own_machine, own_machine.repo
    long = [f"line {number}" for number in range(1, 1001)]
    before = {"moved.txt": LINES, "gone": "x\n", "tool": "y\n", "long.py": "\n".join(long) + "\n", "link": "z\n"}
    base = machine.commit(before)
    machine.git("mv", "moved.txt", 'ö "new".txt')
    (repo / "gone").unlink()
    (repo / "tool").chmod(0o755)
    changed = [line if number % 2 else f"++ diff --git {number}" for number, line in enumerate(long)]
    odd = {
        "a b/c\nd": "\x1b[2Kone\rtwo\u202e\r\nend",
        "image": b"\0\1",
        "empty": "",
        "long.py": "\n".join(changed) + "\n",
    }
    tip = machine.commit(odd)
    argv = ["git", "diff-tree", "-r", "-M", "--patch", base, tip]
    patch = subprocess.run(argv, cwd=repo, env=machine.env, capture_output=True, check=True).stdout

    found = {file.path: (file, pages) for file, pages in files_in(patch)}
    assert {path: file.change for path, (file, _) in found.items()} == {
        "a b/c␊d": "added",
        "empty": "added",
        "gone": "deleted",
        "image": "added",
        "long.py": "modified",
        "tool": "modified",
        'ö "new".txt': "renamed",
    }
    assert {path: file.mode for path, (file, _) in found.items() if file.mode} == {"tool": "mode 644 → 755"}
    assert [path for path, (file, _) in found.items() if file.is_binary] == ["image"]

    def lines(path):
        return [line for page in found[path][1] for line in lines_of(patch[page.start : page.end], page, path)]

    assert [text_of(line.code) for line in lines("a b/c␊d") if line.new] == ["␛[2Kone␍two\ufffd␍", "end"]
    file, pages = found["long.py"]
    assert (file.insertions, file.deletions, len(pages)) == (500, 500, 4)
    assert [(line.old, text_of(line.code)) for line in lines("long.py") if line.old] == list(enumerate(long, 1))
    assert [(line.new, text_of(line.code)) for line in lines("long.py") if line.new] == list(enumerate(changed, 1))
