# rattler-build build --experimental --recipe conda --output-dir build/conda
context:
  module: ${{ load_from_file("../src/lionet/__init__.py") }}  # which needs --experimental
  version: ${{ (module | split('__version__ = "'))[1] | split('"') | first }}

package:
  name: lionet
  version: ${{ version }}

source:
  path: ..

build:
  noarch: python
  script: python -m pip install --no-deps --no-build-isolation .
  python:
    entry_points:
      - lionet = lionet._cli:main

requirements:
  host:
    - python >=3.11
    - hatchling >=1.27
    - pip
  run:  # those of pyproject.toml but for simplejpeg, which conda-forge lacks. Pillow then decodes JPEG files.
    - python >=3.11
    - chardet >=7.8
    - click >=8.2.1
    - llvmlite >=0.50,<0.51
    - ml_dtypes >=0.5.4,!=0.7.0
    - numpy >=2.1
    - pillow >=11
    - protobuf >=6.31.1
    - safetensors >=0.4.5
    - tqdm >=4.66

tests:
  - script:
      - lionet train mlp --epochs 1

about:
  summary: Deep learning in pure Python that compiles each training step for your processor
  license: Apache-2.0 AND MIT
  license_file:
    - LICENSE
    - src/lionet/_data/fashion-mnist-slice/LICENSE
