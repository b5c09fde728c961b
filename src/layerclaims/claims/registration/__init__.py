"""What a study fixes in advance: its registration, and the lock that freezes it.

The TOML file is read by `loading`, which applies the `presets` and validates the content against
`schema`. The schema's parts are in `claims`, `criteria`, `printed`, `levels` and `report`.

`lock` freezes a registration with its data and its code, and records each amendment. `versions`
undoes those amendments to rebuild the study as it stood at any time. `basis` compares two versions
to tell whether anything that decides one claim has changed, which can make that claim post hoc.

To compare code, `basis` relies on an analysis of the project's Python files that runs none of them:

- `code` finds the files behind a study's tests, and `neighbours` adds others that may affect them.
- `statements` splits a file into top-level statements, and `names` follows imports between files.
- `mutations` finds the statements that may change a shared object in place.
- `reach` puts these together, to give the statements that can affect one claim.
"""
