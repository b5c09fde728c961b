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
  - Explore a model:
      - Can a label be read from a layer?: guides/probing.md
      - Where does the model compute it?: guides/patching.md
      - Does the model use a direction?: guides/directions.md
      - How do I run an edit of my own?: guides/own-edits.md
      - Which circuit performs the task?: guides/circuits.md
      - How do I use a chat model?: guides/chat-models.md
      - Does my steering vector work?: guides/steering.md
      - How do I run a large model on a GPU?: guides/large-models.md
  - Test a claim:
      - How do I write a study by hand?: guides/write-a-study.md
      - Does my probe beat its controls?: guides/probe-controls.md
      - How do I test templates or pairs?: guides/templates-and-pairs.md
      - Does a published result hold for my model?: guides/your-model.md
      - Can my claim fail, and can it succeed?: guides/rehearsal.md
      - How do I pre-register?: guides/locking.md
      - How do the results go into a paper?: guides/paper.md
  - Gate a change:
      - How do I gate a pull request?: guides/pull-requests.md
      - Can we switch embedding model?: guides/embedding-models.md
      - Can we switch search system?: guides/search-systems.md
  - Explanation:
      - Verdicts and the gate: explanation/verdicts.md
      - What "registered" means: explanation/preregistration.md
      - How a model is read: explanation/extraction.md
      - Sites, places and scores: explanation/interventions.md
      - Statistical methods: explanation/statistics.md
  - Results:
      - Findings: findings.md
      - The report: reports/results.html
      - Performance: performance.md
  - Reference:
      - Python API: reference/python.md
      - The sources' statistics: reference/replications.md
      - Registration: reference/registration.md
      - File formats: reference/formats.md
      - Glossary: reference/glossary.md
      - Upgrading: CHANGELOG.md
  - Development:
      - Contributing: CONTRIBUTING.md
      - Architecture: explanation/architecture.md
