site_name: Lionet
site_description: Deep learning in pure Python that compiles each training step for your processor
site_dir: build/site
strict: true
hooks: [scripts/site_pages.py]  # adds the README, as index.md, and the other pages that lie outside docs/
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, SECURITY.md, examples]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.indexes, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

plugins:
  - search:
      separator: '[\s\-.,:()`=/]+'  # so that cross_entropy is found in losses.cross_entropy(x)

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the anchors that GitHub makes

nav:
  - Overview: index.md
  - Getting started:
      - installation.md
      - tutorial.md
      - from-pytorch.md
      - examples.md
  - Models:
      - tensors.md
      - layers.md
      - zoo.md
      - graph-mode.md
  - Data:
      - data.md
      - loading.md
  - Training:
      - training.md
      - running.md
      - fit.md
      - distributed.md
      - devices.md
      - performance.md
  - Deployment:
      - predicting.md
      - export.md
  - Other frameworks:
      - pytorch.md
      - onnx.md
      - caffe.md
      - singa.md
      - singa-classic.md
      - imagenet.md
  - Reference:
      - command-line.md
      - formats.md
      - guarantees.md
      - security.md
      - changelog.md
  - API reference:
      - api/README.md
      - api/lionet.md
      - api/nn.md
      - api/nn.functional.md
      - api/losses.md
      - api/metrics.md
      - api/optim.md
      - api/init.md
      - api/random.md
      - api/data.md
      - api/data.transforms.md
      - api/data.records.md
      - api/zoo.md
      - api/distributed.md
      - api/onnx.md
      - api/onnx.backend.md
      - api/caffe.md
      - api/singa.md
  - Development:
      - architecture.md
      - contributing.md
