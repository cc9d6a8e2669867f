# Adds the kernels of src/gpu to onepass_objects, for one vendor or none.
option(ONEPASS_HIP "Build for AMD GPUs" OFF)
option(ONEPASS_SYCL "Build for SYCL devices; needs a SYCL compiler" OFF)
if(NOT DEFINED ONEPASS_CUDA AND NOT ONEPASS_HIP AND NOT ONEPASS_SYCL)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(cuda_by_default ON)
  endif()
endif()
option(ONEPASS_CUDA "Build for NVIDIA GPUs; by default, if nvcc is found" ${cuda_by_default})
if((ONEPASS_CUDA AND (ONEPASS_HIP OR ONEPASS_SYCL)) OR (ONEPASS_HIP AND ONEPASS_SYCL))
  message(FATAL_ERROR "A build has one GPU back end: choose ONEPASS_CUDA, ONEPASS_HIP or ONEPASS_SYCL.")
endif()

set(gpu_sources
  src/gpu/elementwise.cpp
  src/gpu/logsumexp.cpp
  src/gpu/logsumexp/columns.cpp
  src/gpu/logsumexp/rows.cpp
  src/gpu/logsumexp/slabs.cpp
  src/gpu/marks.cpp
  src/gpu/segment_softmax.cpp
  src/gpu/signs.cpp
  src/gpu/sort.cpp)

if(ONEPASS_CUDA)
  set(device_type cuda)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # sm_90 comes with PTX, which the driver translates for newer cards.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  list(APPEND gpu_sources src/gpu/vendor/cuda_like_runtime.cpp)
  set_source_files_properties(${gpu_sources} PROPERTIES LANGUAGE CUDA)
  set_target_properties(onepass_objects PROPERTIES
    CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  # Only explicit multiply-adds, so that a row has the same bits in every variant of a kernel.
  target_compile_options(onepass_objects PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr --fmad=false>)
  target_compile_definitions(onepass_objects PRIVATE ONEPASS_CUDA)
  target_link_libraries(onepass_objects PUBLIC CUDA::cudart_static)
else()
  set(device_type cpu)
  set(gpu_sources "")
endif()

target_sources(onepass_objects PRIVATE ${gpu_sources})
target_compile_definitions(onepass_objects PUBLIC ONEPASS_GPU_DEVICE_TYPE=${device_type})
