# The second MPI that scripts/test-clusters starts ranks with. Nothing is built against it.
name: ortrain-openmpi
channels: [conda-forge]
dependencies:
  - openmpi=5
