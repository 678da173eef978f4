# From the repository's root:
#   micromamba create -f deploy/environment.yml      (or: conda env create -f deploy/environment.yml)
#   micromamba run -n agn-farm pip install .         (add '.[sed]' for stellar masses)
name: agn-farm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11,<3.14
  - pip
  # The compiled libraries; pip adds those that are pure Python.
  - astropy-base >=7
  - cryptography >=42
  - h5py >=3.11
  - matplotlib-base >=3.9
  - numba >=0.61.2
  - numcodecs >=0.14
  - numpy >=2.2
  - pandas
  - scipy >=1.15
