site_name: mcscore
site_description: Diffusion scores from samples, for every tilt, on a CPU
use_directory_urls: false  # so that the pages open from the disk
strict: true
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Start here: index.md
  - Guides:
      - Tilts and scores: scores.md
      - Image sets: images.md
      - Posterior draws: posteriors.md
      - Which estimator?: smoothing.md
      - A known potential: potentials.md
      - Far tilts: pooling.md
      - Sampling: sampling.md
      - PyTorch: pytorch.md
      - ROLL: roll.md
      - The command line: cli.md
      - Dask: dask.md
  - API:
      - Overview: api.md
      - Models: reference/models.md
      - Sensitivity: reference/sensitivity.md
      - Results: reference/results.md
      - Any denoiser: reference/denoisers.md
      - mcscore.torch: reference/torch.md
      - mcscore.roll: reference/roll.md
      - mcscore.io: reference/io.md
      - mcscore.plot: reference/plot.md
      - mcscore.distributed: reference/distributed.md
      - mcscore.naive: reference/naive.md
  - Background:
      - Accuracy and limits: accuracy.md
      - Performance: performance.md
      - Terms and sources: terms.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            extensions: [docs/docstrings.py]
            docstring_section_style: list
            filters: ["!^_", "!^extra_repr$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_root_heading: true
            show_source: false
