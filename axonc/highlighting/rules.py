"""The keywords of the language, and the patterns that find its tokens. The patterns suit Python and Oniguruma alike.

A keyword is reserved only where it can stand, so `count` opens a statement in `count n on pre`, and is a plain name in
`range(count)`. The patterns follow the parser in that.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Place = Literal["opening", "declaring", "inside", "operator"]

# Each keyword, and where it stands. One that is "declaring" opens a statement, and the name that it declares follows.
KEYWORDS: dict[str, Place] = {
    **dict.fromkeys(("instance", "module", "neuron", "population", "replicate", "rule"), "declaring"),
    **dict.fromkeys(("connect", "correlation", "count", "deliver", "hold", "import", "inject", "let"), "opening"),
    **dict.fromkeys(("method", "option", "param", "port", "read", "record", "require", "send"), "opening"),
    **dict.fromkeys(("spike", "state", "step", "trace"), "opening"),
    **dict.fromkeys(("as", "at", "by", "else", "every", "for", "if", "in", "on", "sign", "when"), "inside"),
    **dict.fromkeys(("and", "not", "or"), "operator"),
}


class Style(NamedTuple):
    token: str  # Pygments' name for it
    scope: str | None = None  # TextMate's, if it is coloured at all


class Rule(NamedTuple):
    pattern: str
    styles: tuple[Style, ...]  # one for each group of the pattern; together the groups cover the whole match


_SPACE = Style("Text.Whitespace")
_PUNCTUATION = Style("Punctuation")
_PLAIN_NAME = Style("Name")
_KEYWORD = Style("Keyword", "keyword.control")
_UNIT = Style("Keyword.Type", "support.type.unit")
_NUMERAL = Style("Literal.Number", "constant.numeric")


def _any_keyword(*places: Place) -> str:
    words: Iterable[str] = (word for word, place in KEYWORDS.items() if place in places)
    return rf"(?:{'|'.join(sorted(words))})\b"


_NAME = r"(?:[^\W\d]\w*|`[^`\n]+`)"
_NUMBER = r"(?:0x[0-9a-fA-F]+(?![0-9a-fA-F])|(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
_GAP = r"[ \t]*"
_BLANKS = r"[ \t]+"
_STATEMENT = rf"(^|[;{{])({_GAP})"  # what goes before a statement's first word
_BEFORE_STATEMENT = (_PUNCTUATION, _SPACE)
_NOT_ASSIGNED = rf"(?!{_GAP}(?:[-+*/]?=(?!=)|'))"  # as in `rule = stdp()`, where the word is a name
_JOINING = _any_keyword("inside", "operator")

# At each place in the text, the first rule that matches wins.
RULES = (
    Rule(r"(#.*)", (Style("Comment.Single", "comment.line.number-sign"),)),
    Rule(r'("[^"\n]*")', (Style("Literal.String.Double", "string.quoted.double"),)),
    Rule(
        rf"{_STATEMENT}({_any_keyword('declaring')})({_BLANKS})({_NAME})",
        (*_BEFORE_STATEMENT, _KEYWORD, _SPACE, Style("Name.Class", "entity.name.type")),
    ),
    Rule(rf"{_STATEMENT}(spike)({_BLANKS})(count)\b", (*_BEFORE_STATEMENT, _KEYWORD, _SPACE, _KEYWORD)),
    Rule(rf"{_STATEMENT}({_any_keyword('opening')}){_NOT_ASSIGNED}", (*_BEFORE_STATEMENT, _KEYWORD)),
    Rule(
        rf"{_STATEMENT}(?!{_JOINING})({_NAME})({_BLANKS})(state)\b",  # as in `pre state x = 0`
        (*_BEFORE_STATEMENT, _PLAIN_NAME, _SPACE, _KEYWORD),
    ),
    Rule(
        rf"({_NUMBER})(?![0-9.]|_[0-9]|[eE][+-]?[0-9]|x[0-9a-fA-F])({_GAP})(?!{_JOINING})({_NAME})",
        (_NUMERAL, _SPACE, _UNIT),
    ),
    Rule(rf"({_NUMBER})", (_NUMERAL,)),
    Rule(rf"(\.)({_NAME})", (_PUNCTUATION, _PLAIN_NAME)),
    Rule(r"(sign|at)(?=\()", (Style("Name.Function", "entity.name.function"),)),
    Rule(rf"({_any_keyword('inside')}){_NOT_ASSIGNED}", (_KEYWORD,)),
    Rule(rf"({_any_keyword('operator')})", (Style("Operator.Word", "keyword.operator.word"),)),
    Rule(rf"({_NAME})(?=\()", (Style("Name.Function", "entity.name.function"),)),
    Rule(rf"({_NAME})", (_PLAIN_NAME,)),
    Rule(r"([-+*/%@<>=!&|^~']+)", (Style("Operator", "keyword.operator"),)),
)
