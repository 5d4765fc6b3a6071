add_executable(host_time host_time.c)
target_link_libraries(host_time PRIVATE kiln CUDA::cudart_static)
