"""What a user does to a project, which is a folder with studies in `preregistration/`.

- `discovery` finds a project and opens its studies.
- `scaffold` starts a project from an example, for `layerclaims init`, and sets up its CI.
- `wheel` packs the running layerclaims into a file that the project's CI can install.
- `registering` writes a study from a notebook's result, for `layerclaims.register`.
- `locking` freezes a study before its evidence exists, for `layerclaims lock`.
"""
