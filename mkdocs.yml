site_name: layerclaims
site_description: Claims about a transformer's hidden states, as pytest tests over model × layer
use_directory_urls: false
strict: true
validation: { anchors: warn, unrecognized_links: warn, omitted_files: warn }
exclude_docs: "*.py\n__pycache__/"
hooks:
  - docs/hooks.py
  - docs/reference/make_api.py
  - docs/reference/make_commands.py
  - docs/reference/make_keys.py
extra_css: [manual.css]
extra_javascript: [search-flags.js]

theme:
  name: material
  font: false # so that a page makes no request
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - attr_list
  - def_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search:
      # Split code into its names too, so that "patch" finds `lc.patch(model, rows)`.
      separator: '[\s\-\u2011,;:=\[\](){}"/]+|\.(?!\d)'
  - autorefs
  - mkdocs-jupyter: { include: ["*.ipynb"], include_source: true, cache: false }
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/reference/make_api.py:WriteOutAliases]
            heading_level: 2
            line_length: 140 # so that each parameter has one line, which the browser wraps
            members: false # make_api.py gives each member an entry of its own
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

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
      - What shape do the states have?: guides/geometry.md
      - Does a result grow with size or with training?: guides/trends.md
      - How do I make a measurement of my own?: guides/own-measurements.md
      - How do I test templates or pairs?: guides/templates-and-pairs.md
      - Does a published result hold for my model?: guides/your-model.md
      - Can my claim fail, and can it succeed?: guides/rehearsal.md
      - How do I pre-register?: guides/locking.md
      - How do I read the report?: guides/read-the-report.md
      - How do the results go into a paper?: guides/paper.md
  - Gate a change:
      - How do I gate a pull request?: guides/pull-requests.md
      - Can we switch embedding model?: guides/embedding-models.md
      - Can we switch search system?: guides/search-systems.md
  - Explanation:
      - Verdicts and the gate: explanation/verdicts.md
      - What "registered" means: explanation/preregistration.md
      - How a model is read: explanation/extraction.md
      - What a probe is tested on: explanation/probes.md
      - Sites, places and scores: explanation/interventions.md
      - Statistical methods: explanation/statistics.md
  - Results:
      - Findings: findings.md
      - The report: reports/results.html
      - Performance: performance.md
  - Reference:
      - Python API:
          - Index by task: reference/python.md
          - Reading and probing: reference/python/reading.md
          - Patching and other edits: reference/python/interventions.md
          - Results of experiments: reference/python/effects.md
          - Circuits: reference/python/circuits.md
          - Generating and steering: reference/python/generation.md
          - Studies and claims: reference/python/studies.md
          - Studies of texts: reference/python/texts.md
          - Studies of templates: reference/python/magnitudes.md
          - Studies of pairs: reference/python/pairs.md
          - Studies of retrieval: reference/python/retrieval.md
          - Controls, trends and plots: reference/python/tools.md
          - The sources' statistics: reference/replications.md
      - Command line: reference/command-line.md
      - Registration: reference/registration.md
      - Tests: reference/tests.md
      - Estimates: reference/estimates.md
      - File formats: reference/formats.md
      - Glossary: reference/glossary.md
      - Upgrading: CHANGELOG.md
  - Development:
      - Contributing: CONTRIBUTING.md
      - Architecture: explanation/architecture.md
