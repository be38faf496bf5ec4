"""The Pygments lexer. Installing axonc registers it, under the name `nn`."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Punctuation, Whitespace, string_to_tokentype

from axonc.highlighting.rules import RULES, Rule


def _as_pygments(rule: Rule) -> tuple[str, Any]:
    return rule.pattern, bygroups(*(string_to_tokentype(style.token) for style in rule.styles))


class NnLexer(RegexLexer):  # type: ignore[misc]
    name = "axonc"
    aliases = ("nn", "axonc")
    filenames = ("*.nn",)
    mimetypes = ("text/x-axonc",)
    tokens: ClassVar[dict[str, list[tuple[str, Any]]]] = {
        # A line's end is a token of its own, so that the next line is matched from its start.
        "root": [*map(_as_pygments, RULES), (r"\n|[^\S\n]+", Whitespace), (r"[][(){}:;,.]", Punctuation)],
    }
