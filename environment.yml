# All that `make`, `make demo`, `make test` and `make dist` need, for machines without root or without Debian:
#   micromamba create -y -f environment.yml && micromamba run -n yoke make
# `make dist-portable` builds with it too.
name: yoke
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - sysroot_linux-64 =2.28  # What is built runs on any glibc from that one on.
  - cmake >=3.25
  - make
  - ninja
  - pkg-config
  - cli11
  - fmt <12  # Later ones take fmt::format out of fmt/core.h.
  - libboost-devel
  - libcurl
  - libsentencepiece
  - libutf8proc
  - nlohmann_json
  - openmpi
  - pcre2
  - simdjson
  - xxhash
  - yaml-cpp
  - zlib
  - zstd
  - pip
  - benchmark
  - gmock
  - gtest
  - rapidcheck
  - patchelf
