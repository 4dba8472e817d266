# What scripts/cross-aarch64 runs on x86-64. The libraries that it links come from environment.yml.
name: ortrain-cross
channels: [conda-forge]
dependencies:
  - gxx_linux-aarch64=14
  - sysroot_linux-aarch64=2.34
  - qemu-execve-aarch64=10
  - cmake=4
  - ninja=1
  - flatbuffers=25
  - pkg-config
