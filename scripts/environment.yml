# The toolchain and libraries that ortrain is built and tested with.
name: ortrain
channels: [conda-forge]
dependencies:
  - gxx_linux-64=14
  - cmake=4
  - ninja=1
  - ccache=4
  - mold=2
  - libonnx=1.22
  - libprotobuf=7.35
  - cli11=2.7
  - spdlog=1.17
  - fmt=12
  - catch2=3.16
  - xbyak=7
  - libhwy=1.4
  - nlohmann_json=3.12
  - tomlplusplus=3
  - libiconv=1
  - libzip=1
  - yaml=0.2
  - zlib=1
  - libjpeg-turbo=3
  - libpng=1.6
  - libtiff=4
  - libwebp-base=1
  - libsndfile=1.2
  - soxr=0.1
  - eigen=5
  - libparquet=25
  - pcre2=10
  - libutf8proc=2
  - xxhash=0.8
  - flatbuffers=25
  - mpich=5
  - nanobind=2
  - pkg-config
  # Fibers for the emulated GPU, which only the tests use.
  - libboost-devel=1
  # For scripts/package.
  - patchelf
  - zstd
  # The end-to-end tests drive the binary from Python, and check its files with onnxruntime.
  - python=3.11
  - numpy=2
  - onnx=1.22
  - onnxruntime=1.26.*=*cpu*
  - pytest=9
  - jinja2
  - pillow
  - pyarrow-core
  - safetensors
  - tokenizers
