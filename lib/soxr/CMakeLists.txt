# A plugin, since soxr brings OpenMP, which under OMP_PROC_BIND would pin every run to one core as it starts.
ortrain_plugin(soxr SOURCES resampler.cpp USES PkgConfig::soxr)
add_dependencies(ortrain ortrain_soxr)
add_dependencies(ortrain_api ortrain_soxr)
