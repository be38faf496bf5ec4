"""Syntax highlighting for `.nn` files: a Pygments lexer and a TextMate grammar, both made from `rules.py`.

Pygments imports every installed lexer when it looks for one, so nothing here imports the rest of axonc.
"""
