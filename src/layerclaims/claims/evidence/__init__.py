"""Store evidence as fixtures: the arrays that a study keeps of each model, and what made them.

`fixtures` reads and writes the file, and `migration` holds what is known about the fixtures of
earlier releases. `kept_vectors` stores whole vectors compactly among the arrays. `stamps` notes
which locks existed when evidence was first computed.
"""
