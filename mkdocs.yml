site_name: xmodal
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false  # it would import kernels that this processor cannot run
            docstring_style: numpy
            docstring_options: {warnings: false}
            docstring_section_style: list
            extensions: [griffe_inherited_docstrings]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 1000
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - tutorials/pictures.md
      - tutorials/features.md
      - concepts.md
  - Work with photos:
      - guides/photos.md
      - guides/learning.md
      - guides/serving.md
  - Train a model:
      - guides/files.md
      - guides/choosing.md
      - guides/training-data.md
      - guides/large-data.md
      - guides/own-model.md
  - Use a model:
      - guides/evaluating.md
      - guides/search.md
      - guides/binary-codes.md
      - guides/saving.md
      - guides/reproducing.md
  - Reference:
      - reference/command-line.md
      - reference/api-commands.md
      - reference/api.md
      - reference/api-modules.md
      - reference/interface.md
      - reference/methods.md
      - reference/rivals.md
      - reference/formats.md
      - reference/collections.md
      - reference/saved-format.md
  - Measurements:
      - measurements/accuracy.md
      - measurements/papers.md
      - measurements/speed.md
      - measurements/search.md
      - measurements/scale.md
      - measurements/collections.md
  - The project:
      - development.md
      - platforms.md
      - changelog.md
