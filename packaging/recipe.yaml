# rattler-build build --recipe packaging/recipe.yaml --channel conda-forge
# It has the CPU provider, and no plugin for GPUs.
package:
  name: ortrain
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  skip: not linux
  script:
    - >-
      cmake -S . -B build-conda -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=$PREFIX -DCMAKE_BUILD_TYPE=Release
      "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG" -DORTRAIN_TESTS=OFF -DORTRAIN_CUDA=OFF
    - cmake --build build-conda --parallel $CPU_COUNT
    - cmake --install build-conda --strip

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.34.*
    - cmake >=3.25
    - ninja
    - pkg-config
  host:
    - cli11 2.7.*
    - eigen 5.*
    - flatbuffers 25.*
    - fmt 12.*
    - libabseil
    - libhwy 1.4.*
    - libiconv
    - libjpeg-turbo 3.*
    - libonnx 1.22.*
    - libparquet 25.*
    - libpng 1.6.*
    - libprotobuf 7.35.*
    - libsndfile 1.2.*
    - libtiff 4.*
    - libutf8proc 2.*
    - libwebp-base 1.*
    - libzip 1.*
    - nlohmann_json 3.12.*
    - pcre2 10.*
    - soxr 0.1.*
    - spdlog 1.17.*
    - tomlplusplus 3.*
    - xbyak 7.*
    - xxhash 0.8.*
    - yaml 0.2.*
    - zlib 1.*
  run_exports:
    - ${{ pin_subpackage("ortrain", upper_bound="x") }}

tests:
  - script:
      - ortrain --version
      - ortrain run testdata/digits/model.onnx --data testdata/digits/train.npz -o trained.onnx
    files:
      source:
        - testdata/digits/
  - package_contents:
      include: [ortrain/ortrain.h, ortrain/c_api.h]
      lib: [ortrain]

about:
  summary: Trains ONNX models, with no Python
  license: Apache-2.0
  license_file: LICENSE
