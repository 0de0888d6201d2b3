# Python and the programs. Python dependencies are listed in pyproject.toml alone.
# On Linux the Makefile adds bubblewrap, the code sandbox: no other system has it, and this file must solve on all.
name: diptych
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - libsqlite>=3.51.3  # earlier releases can corrupt a write-ahead log
  - ollama=0.24.*=cpu*
  - llama.cpp=9222=cpu*
