"""The lexer finds the keywords where the parser does, and the shipped TextMate grammar is up to date."""

from pathlib import Path

from lark import Lark
from pygments.lexers import get_lexer_for_filename
from pygments.token import Error, Keyword, Name, Number, Operator

from axonc.frontends.language import parser
from axonc.highlighting import textmate
from axonc.highlighting.lexer import NnLexer
from axonc.highlighting.rules import KEYWORDS

ROOT = Path(__file__).parents[2]
MODELS = sorted([*(ROOT / "examples").rglob("*.nn"), *(ROOT / "frontends/library").glob("*.nn")])
KEYWORDS_AS_NAMES = """let count = 3, step = sign(-2) * 1e-3 ms
rule r { pre state trace = 0x1F; on pre { trace += count } }
neuron n { state hold = 1_000; spike count hold if step > 2 steps else 0 }
connect a.record -> `b c` : all(),
    rule = r()
"""


def test_the_keywords_are_those_of_the_grammar_and_stand_where_the_parser_finds_them():
    grammar = (ROOT / "frontends/language/grammar.lark").read_text()
    keeping = Lark(grammar, start="file", parser="lalr", postlex=parser._Brackets(), keep_all_tokens=True)
    words = {terminal.name: terminal.pattern.value for terminal in keeping.terminals}
    words = {name: word for name, word in words.items() if word.isalpha()}
    assert set(words.values()) == set(KEYWORDS)

    for text in [KEYWORDS_AS_NAMES, *(path.read_text("utf-8") for path in MODELS)]:
        parsed = keeping.parse(text).scan_values(lambda token: token is not None and token.type in words)
        tokens = list(NnLexer().get_tokens_unprocessed(text))
        found = {(start, word) for start, kind, word in tokens if kind in (Keyword, Operator.Word)}
        assert found == {(token.start_pos, str(token)) for token in parsed}, text[:200]
        assert "".join(word for _, _, word in tokens) == text and Error not in {kind for _, kind, _ in tokens}


def test_pygments_finds_the_lexer_which_knows_numbers_units_and_declarations():
    tokens = list(get_lexer_for_filename("net.nn").get_tokens("population e[0x1F] = lif(1e-3ms, 1_000, 2 µs)"))
    assert [word for kind, word in tokens if kind is Number] == ["0x1F", "1e-3", "1_000", "2"]
    assert [word for kind, word in tokens if kind is Keyword.Type] == ["ms", "µs"]
    assert (Name.Class, "e") in tokens and (Name.Function, "lif") in tokens


def test_the_shipped_textmate_grammar_is_up_to_date():
    """To renew it: python -m axonc.highlighting.textmate > editors/vscode/nn.tmLanguage.json"""
    assert (ROOT / "editors/vscode/nn.tmLanguage.json").read_text("utf-8") == textmate.grammar() + "\n"
