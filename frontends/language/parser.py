"""Text to syntax trees, and syntax errors that say what to do."""

import re
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from axonc.compiler.diagnostics import InputError, Span, suggest
from axonc.frontends import limits
from axonc.frontends.arrays import check_is_file, read_text
from axonc.runtime.toolchain import cache_folder

Node: TypeAlias = Any  # a Lark tree; the grammar fixes which children it has

# Lark's names for the tokens of brackets.
_OPENING_TOKENS = ("LPAR", "LSQB", "LBRACE")
_CLOSING_TOKENS = ("RPAR", "RSQB", "RBRACE")
_CLOSING_BRACKET = {"(": ")", "[": "]", "{": "}"}
# A bracket, or else a comment, a string or a quoted name, inside which brackets do not count.
_BRACKET_OR_TEXT = re.compile(r'#.*|"[^"\n]*"|`[^`\n]*`|[][(){}]')
_DESCRIPTIONS = {"NAME": "a name", "NUMBER": "a number", "STRING": "a quoted text", "_END": "the end of the statement"}
# Characters that come with text pasted from papers or other languages, and what to write in their place.
_LOOKALIKES = {
    "−": "-",
    "\N{EN DASH}": "-",
    "×": "*",
    "“": '"',
    "”": '"',
    "'": '"',
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}


class _Brackets(PostLex):
    """Drops the line ends that do not end a statement: inside `(` or `[`, and after a comma."""

    always_accept = ("_END",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        previous = ""
        for token in stream:
            kind = token.type
            if kind == "_END":
                is_in_brackets = bool(opened) and opened[-1] != "{"
                if token != ";" and (is_in_brackets or previous == "COMMA"):
                    continue
            elif kind in _OPENING_TOKENS:
                opened.append(token)
                if len(opened) > limits.NESTING:
                    raise _TooDeep(token)
            elif opened and kind in _CLOSING_TOKENS:
                opened.pop()
            previous = kind
            yield token


class _TooDeep(Exception):
    pass


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return Lark(
        grammar,
        parser="lalr",
        start=["file", "value"],
        postlex=_Brackets(),
        propagate_positions=True,
        cache=str(cache_folder() / f"grammar-{zlib.crc32(grammar.encode()):08x}"),
    )


@cache
def _keywords() -> frozenset[str]:
    patterns = (terminal.pattern.value for terminal in _parser().terminals)
    return frozenset(pattern for pattern in patterns if pattern.isalpha())


def name_of(token: str) -> str:
    """Backquotes let any text be a name."""
    return str(token).strip("`")


def quoted(name: str) -> str:
    """The name as a file must spell it."""
    is_plain = name.isidentifier() and name.isascii() and name not in _keywords()
    return name if is_plain else f"`{name}`"


class Source:
    """One file's text. `folder` is where its `load`s and `import`s start from."""

    def __init__(self, text: str, file: str, folder: Path) -> None:
        limits.check(len(text), limits.FILE_BYTES, f"characters in '{file}'", "keep arrays in files, and load() them")
        self.text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
        self.file = file
        self.folder = folder
        self._lines = self.text.split("\n")

    @classmethod
    def read(cls, path: Path, file: str | None = None) -> "Source":
        check_is_file(path)
        limits.check(path.stat().st_size, limits.FILE_BYTES, f"bytes in '{path}'", "keep arrays in files of their own")
        return cls(read_text(path), file or str(path), path.parent)

    def span(self, node: Node) -> Span:
        place = node.meta if isinstance(node, Tree) else node
        text = self._lines[place.line - 1]
        end = place.end_column if place.end_line == place.line else len(text) + 1
        return Span(self.file, place.line, place.column, end - place.column, text)

    def text_of(self, node: Node) -> str:
        return self.text[node.meta.start_pos : node.meta.end_pos]

    def parse(self, start: str = "file") -> Node:
        try:
            return _parser().parse(self.text, start)
        except _TooDeep as error:
            message = f"brackets are nested more than {limits.NESTING} deep, which is the limit"
            raise InputError(message, self.span(error.args[0]), help="name the inner parts with 'let'") from None
        except UnexpectedCharacters as error:
            span = Span(self.file, error.line, error.column, 1, self._lines[error.line - 1])
            if error.char == '"':
                raise InputError("this quote is never closed", span, help='end the text with " on its line') from None
            help = f"write {_LOOKALIKES[error.char]} instead" if error.char in _LOOKALIKES else "remove it"
            raise InputError(f"unexpected character {error.char!r}", span, help=help) from None
        except UnexpectedToken as error:
            raise self._unexpected(error) from None

    def _unexpected(self, error: Any) -> InputError:
        """Explains an unexpected token by its likeliest cause."""
        if not self.text.strip():
            return InputError(f"{self.file} is empty", help="give a value")
        token = error.token
        at_end = token.type == "$END"
        span = self.span(token)
        unclosed = self._unclosed_bracket(before=len(self.text) if at_end else token.start_pos + 1)
        if unclosed is not None:
            help = f"close it with '{_CLOSING_BRACKET[self.text[unclosed]]}'"
            return InputError("this bracket is never closed", self._character_span(unclosed), help=help)
        if token == "'" and "STRING" in error.expected:
            return InputError("text needs double quotes", span, help='write "text"')
        if (error.accepts or error.expected) == {"QUOTE"}:  # a statement of a neuron that starts with a state
            help = "write an equation as v' = ..., and an assignment inside step { }"
            return InputError(f"unexpected '{token:.40}'", span, help=help)

        # A line that starts with two names, of which the second is unexpected, has a misspelt keyword.
        two_names = re.match(r"\s*(\w+)\s+\w", span.text)
        if two_names and two_names[1] not in _keywords() and two_names.end() == span.column:
            word = two_names[1]
            span = Span(self.file, span.line, two_names.start(1) + 1, len(word), span.text)
            return InputError(f"no statement starts with '{word}'", span, help=suggest(word, _keywords()))

        found = "end of the statement" if at_end or token.type == "_END" else f"'{token:.40}'"
        expected = _expectation(error.accepts or error.expected)
        return InputError(f"unexpected {found}", span, help=f"expected {expected}")

    def _unclosed_bracket(self, before: int) -> int | None:
        """The offset of the last bracket before a place that nothing in the whole file closes."""
        opened: list[int] = []
        abandoned: list[int] = []  # those still open when their block ended
        for match in _BRACKET_OR_TEXT.finditer(self.text):
            found = match[0]
            if found in _CLOSING_BRACKET:
                opened.append(match.start())
            elif found in _CLOSING_BRACKET.values():
                while found == "}" and opened and self.text[opened[-1]] != "{":
                    abandoned.append(opened.pop())
                if opened:
                    opened.pop()
        offsets = [offset for offset in opened + abandoned if offset < before]
        # An open block explains an error only at the end of the file.
        if before != len(self.text):
            offsets = [offset for offset in offsets if self.text[offset] != "{"]
        return max(offsets, default=None)

    def _character_span(self, offset: int) -> Span:
        lines_before = self.text.count("\n", 0, offset)
        column = offset - self.text.rfind("\n", 0, offset)
        return Span(self.file, lines_before + 1, column, 1, self._lines[lines_before])


def _expectation(accepted: set[str]) -> str:
    if "NUMBER" in accepted:
        return "a value"
    if "LET" in accepted:
        return "a statement"
    if "STAR" in accepted:  # after a value, every operator is possible; list what else is
        accepted = accepted & {"COMMA", "RPAR", "RSQB", "LBRACE", "COLON", "_END"} or {"an operator"}
    texts = {terminal.name: f"'{terminal.pattern.value}'" for terminal in _parser().terminals}
    texts |= _DESCRIPTIONS
    choices = sorted(texts.get(name, name) for name in accepted - {"$END"})
    return " or ".join(choices) or "nothing more"
