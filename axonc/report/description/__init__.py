"""What axonc says about a result, as data. The terminal and the page both show it, so they cannot disagree.

Each function here takes what `--json` prints, and returns sentences, lists and tables. Nothing here imports NumPy.
"""
