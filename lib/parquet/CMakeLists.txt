# A plugin, since Arrow's library brings over a hundred others, which most runs should not wait for.
ortrain_plugin(parquet SOURCES cells.cpp file.cpp USES Parquet::parquet_shared)
target_compile_options(ortrain_parquet PRIVATE $<$<CONFIG:Release>:-O1>)
add_dependencies(ortrain ortrain_parquet)
