"""An agent's Markdown as a tree of harmless elements, which the page builds without ever parsing HTML."""

from functools import cache
from typing import Any

lazy from markdown_it import MarkdownIt
lazy from markdown_it.tree import SyntaxTreeNode

from coding_jobs_dispatcher.web.highlight import Node, highlighted

_DEEPEST, _MOST_TOKENS = 20, 20_000
_OPENS_ELSEWHERE = {"target": "_blank", "rel": "noopener noreferrer nofollow"}


@cache
def _parser() -> MarkdownIt:
    # With references, one long address could be repeated thousands of times.
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("reference")


def _link(address: object, children: list[Node]) -> list[Node]:
    """Only to another site: a relative address would lead into this page or its API."""
    if not str(address).lower().startswith(("https://", "http://", "mailto:")):
        return children
    return [["a", {"href": address, "title": address, **_OPENS_ELSEWHERE}, *children]]


def _convert(node: SyntaxTreeNode) -> list[Node]:
    children = [each for child in node.children for each in _convert(child)]
    match node.type:
        case "root" | "inline":
            return children
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return [["br", {}]]
        case "code_inline":
            return [["code", {}, node.content]]
        case "fence" | "code_block":
            lines = highlighted(node.content.removesuffix("\n"), language=next(iter(node.info.split()), ""))
            return [["pre", {}, *[piece for line in lines for piece in ("\n", *line)][1:]]]
        case "link":
            return _link(node.attrs["href"], children)
        case "image":
            return _link(node.attrs["src"], [f"[image: {node.content or 'no description'}]"])
    attributes: dict[str, Any] = {name: value for name, value in node.attrs.items() if name == "start"}
    tag = "h3" if node.type == "heading" else node.tag  # below the page's own headings
    return children if node.hidden else [[tag, attributes, *children]]


def as_plain_text(text: str) -> list[Node]:
    return [["pre", {}, text]]


def markdown_tree(text: str) -> list[Node]:
    tokens = _parser().parse(text)
    is_too_deep = any(child.level > _DEEPEST for token in tokens for child in token.children or [])
    if is_too_deep or len(tokens) > _MOST_TOKENS:
        return as_plain_text(text)
    return _convert(SyntaxTreeNode(tokens))
