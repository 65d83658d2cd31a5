name: neural-ensembles
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The usual build of Python, not the free-threaded one.
  - python-gil >=3.14
  # Snakemake needs it, and pip would need a C compiler to build it.
  - immutables
  - pip
  # conda-forge lags behind these releases.
  - pip:
      - chardet>=7.9.0
      - jinja2>=3.1.6
      - jsonschema>=4.26.0
      - llvmlite>=0.50.0
      - matplotlib>=3.11.2
      - narwhals>=2.31.0
      - noto-cjk-sans-jp-regular==0.0.1
      - numba>=0.68.1,<0.69
      - numpy>=2.5.5
      - pandas>=3.1.2
      - psutil>=7.2.2
      - pyarrow>=27.0.0
      - python-calamine>=0.12.0
      - pyyaml>=6.0.5
      - rdata>=1.1.0
      - requests>=2.34.2
      - scikit-learn>=1.10.0
      - scipy>=1.18.1
      - snakemake-executor-plugin-cluster-generic>=1.0.9
      - snakemake[reports]>=9.27.2,<10
      - threadpoolctl>=3.8.0
      - tqdm>=4.70.2
