"""Code as HTML, in which Pygments has escaped the text. The page's own style sheet colours it."""

from pathlib import Path

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from axonc.compiler.diagnostics import Span
from axonc.highlighting.lexer import NnLexer

_LANGUAGES = {".c": "c", ".h": "c", ".cpp": "cpp", ".py": "python", "Makefile": "make"}
# Characters.
_LONGEST = 100_000  # of one text
_IN_ALL = 2_000_000  # of all texts
_SHORTEST = 1000  # of each text, even when the page is full
_FORMATTER = HtmlFormatter(nowrap=True)


def highlighted_line(span: Span) -> str:
    """A model that is not in a Python file is in the language. A node of a NIR file is plain text."""
    if not span.line:
        lexer = get_lexer_by_name("text")
    elif span.file.endswith(".py"):
        lexer = get_lexer_by_name("python")
    else:
        lexer = NnLexer()
    text = span.text.strip()
    goes_on = text.endswith((",", "(", "[", "{"))  # a build stores only a statement's first line
    return str(highlight(text, lexer, _FORMATTER)).rstrip() + (" …" if goes_on else "")


class Highlighter:
    """Generated code. Each text is stored once, however many cores run it."""

    def __init__(self) -> None:
        self.entries: list[str] = []
        self._numbers: dict[str, int] = {}
        self._room = _IN_ALL

    def number(self, text: str, language: str) -> int:
        """The text's index in `entries`. A new text is highlighted and added."""
        if text not in self._numbers:
            length = max(min(_LONGEST, self._room), _SHORTEST)
            shown = text[:length]
            html = highlight(shown, get_lexer_by_name(language), _FORMATTER)
            if shown != text:
                html += "\n[The rest is in the build's file.]"
            self._room -= len(shown)
            self._numbers[text] = len(self.entries)
            self.entries.append(html)
        return self._numbers[text]

    def files(self, folder: Path) -> list[tuple[str, int]]:
        """The source files of a build, each with the number of its text."""
        files = []
        for path in sorted(folder.rglob("*")):
            language = _LANGUAGES.get(path.suffix or path.name)
            if language and path.is_file():
                number = self.number(path.read_text("utf-8", "replace"), language)
                files.append((path.relative_to(folder).as_posix(), number))
        return files
