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
  src/gpu/abilities.cpp
  src/gpu/chain.cpp
  src/gpu/elementwise.cpp
  src/gpu/indexer.cpp
  src/gpu/logsumexp.cpp
  src/gpu/logsumexp/columns.cpp
  src/gpu/logsumexp/rows.cpp
  src/gpu/logsumexp/slabs.cpp
  src/gpu/rows.cpp
  src/gpu/rows/held.cpp
  src/gpu/rows/streamed.cpp
  src/gpu/rows/tiling.cpp
  src/gpu/segments/keys.cpp
  src/gpu/segments/levels.cpp
  src/gpu/segments/marks.cpp
  src/gpu/segments/sort.cpp
  src/gpu/segments/spoil.cpp
  src/gpu/segments/table.cpp
  src/gpu/segments/tiles.cpp
  src/gpu/signs.cpp
  src/gpu/table.cpp)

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
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.4)
    # By default a switch becomes a tree of branches, which each instruction of a chain would climb.
    set_source_files_properties(src/gpu/chain.cpp PROPERTIES COMPILE_OPTIONS --jump-table-density=80)
  endif()
  target_compile_definitions(onepass_objects PRIVATE ONEPASS_CUDA)
  target_link_libraries(onepass_objects PUBLIC CUDA::cudart_static)
elseif(ONEPASS_HIP)
  set(device_type rocm)
  enable_language(HIP)
  find_path(ONEPASS_ROCPRIM_INCLUDE rocprim/rocprim.hpp HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include REQUIRED)
  list(APPEND gpu_sources src/gpu/vendor/cuda_like_runtime.cpp)
  set_source_files_properties(${gpu_sources} PROPERTIES LANGUAGE HIP)
  set_target_properties(onepass_objects PROPERTIES
    HIP_STANDARD 20 HIP_VISIBILITY_PRESET hidden HIP_ARCHITECTURES "${CMAKE_HIP_ARCHITECTURES}")
  target_compile_options(onepass_objects PRIVATE $<$<COMPILE_LANGUAGE:HIP>:-ffp-contract=off>)
  target_compile_definitions(onepass_objects PRIVATE ONEPASS_HIP)
  target_include_directories(onepass_objects SYSTEM PRIVATE ${ONEPASS_ROCPRIM_INCLUDE})
elseif(ONEPASS_SYCL)
  set(device_type oneapi)
  find_path(ONEPASS_ONEDPL_INCLUDE oneapi/dpl/algorithm REQUIRED)
  list(APPEND gpu_sources src/gpu/vendor/sycl_runtime.cpp)
  # One image for each kernel, so that the driver translates only those that are called.
  set(sycl_flags -fsycl -fsycl-device-code-split=per_kernel -foffload-fp32-prec-div)
  set_source_files_properties(${gpu_sources} PROPERTIES
    COMPILE_OPTIONS "${sycl_flags};-Werror=sycl-aspect-mismatch;-isystem;${ONEPASS_ONEDPL_INCLUDE}")
  set_source_files_properties(src/gpu/segments/sort.cpp PROPERTIES COMPILE_DEFINITIONS
    "ONEDPL_USE_TBB_BACKEND=0;ONEDPL_USE_OPENMP_BACKEND=0;ONEDPL_USE_PREDEFINED_POLICIES=0;_GLIBCXX_USE_TBB_PAR_BACKEND=0")
  # The compiler's default is fast math, on the host too.
  target_compile_options(onepass_objects BEFORE PUBLIC -fp-model=precise -Wno-overriding-option)
  target_link_options(onepass_objects PUBLIC ${sycl_flags} -fp-model=precise -fsycl-max-parallel-link-jobs=2)
else()
  set(device_type cpu)
  set(gpu_sources "")
endif()

if(gpu_sources)
  target_sources(onepass_objects PRIVATE ${gpu_sources} src/split/pipeline.cpp src/split/ring.cpp)
endif()
target_compile_definitions(onepass_objects PUBLIC ONEPASS_GPU_DEVICE_TYPE=${device_type})
