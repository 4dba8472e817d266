# What the CUDA plugins are compiled and linked with, for a machine that has no toolkit of its own.
name: ortrain-cuda
channels: [conda-forge]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvrtc-dev
  - libcublas-dev
  - libcudnn-dev=9
  - nccl=2
