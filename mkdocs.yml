site_name: robust-jax
site_description: Measure, train and bound adversarial robustness, in JAX.
use_directory_urls: false  # So that the built manual opens from disk.
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Guides:
      - Audit: audit.md
      - Train: train.md
      - Pretrained encoders: pretrained.md
      - A PyTorch module: pytorch.md
      - Certificates: certificates.md
      - Hardness: hardness.md
      - Data: data.md
  - In your own code:
      - The library: api.md
      - Retrieval and the breaking radius: retrieval.md
      - Your own loop: loop.md
      - Your own objective: objectives.md
      - Your own experiment: scripts.md
      - Devices: devices.md
  - Reference:
      - Commands: command.md
      - Functions and classes: reference.md
      - Experiments: experiments.md
  - Background:
      - Method: method.md
      - Departures: departures.md
      - Results: results.md
      - Speed: speed.md
      - Architecture: architecture.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              warn_missing_types: false
            docstring_section_style: list
            show_source: false
            show_bases: false
            show_root_toc_entry: false
            heading_level: 3
            filters: ["!^_", "!^tree_"]
