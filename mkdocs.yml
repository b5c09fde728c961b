site_name: layerclaims
site_description: Claims about a transformer's hidden states, as pytest tests over model × layer
use_directory_urls: false
strict: true
validation: { anchors: warn, unrecognized_links: warn, omitted_files: warn }
exclude_docs: "*.py\n__pycache__/"
hooks: [docs/hooks.py]

theme:
  name: material
  font: false # so that a page makes no request
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions: [tables, pymdownx.superfences, { toc: { permalink: true, toc_depth: 3 } }]

plugins:
  - search
  - mkdocs-jupyter: { include: ["*.ipynb"], include_source: true, cache: false }
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            extensions: [docs/hooks.py:Lists]
            heading_level: 3
            members_order: alphabetical
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Home: README.md
  - Tutorial: tutorial.ipynb
  - Guides:
      - Can a label be read from a layer?: notebook.md
      - Does the model use it?: interventions.md
      - How do I run an edit of my own?: own-edits.md
      - Which circuit performs the task?: circuits.md
      - Does my steering vector work?: steering.md
      - Does my probe beat its controls?: probing.md
      - Can my claim fail, and can it succeed?: rehearsal.md
      - How do I pre-register?: locking.md
      - How do the results go into a paper?: paper.md
      - Does a result hold for my model?: your-model.md
      - How do I test templates or pairs?: your-hypothesis.md
      - Can we switch embedding model?: gating.md
      - Can we switch search system?: search-systems.md
      - How do I gate CI on the verdicts?: ci.md
  - Results:
      - Findings: findings.md
      - The report: reports/results.html
  - Reference:
      - Python API: api.md
      - The sources' statistics: replications.md
      - Registration: registration.md
      - File formats: formats.md
      - Extraction: extraction.md
      - Methods: methods.md
      - Performance: performance.md
      - Glossary: glossary.md
      - Upgrading: CHANGELOG.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
