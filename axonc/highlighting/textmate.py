"""The TextMate grammar, for editors. `python -m axonc.highlighting.textmate` prints it."""

import json
from typing import Any

from axonc.highlighting.rules import RULES, Rule


def grammar() -> str:
    content = {"name": "axonc", "scopeName": "source.nn", "fileTypes": ["nn"], "patterns": list(map(_pattern, RULES))}
    return json.dumps(content, indent=2)


def _pattern(rule: Rule) -> dict[str, Any]:
    groups = enumerate(rule.styles, start=1)
    captures = {str(group): {"name": f"{style.scope}.nn"} for group, style in groups if style.scope}
    return {"match": rule.pattern, "captures": captures}


if __name__ == "__main__":
    print(grammar())
