cmake_minimum_required(VERSION 3.25.2)  # The first that knows C++20 for CUDA.
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(onepass VERSION ${version} LANGUAGES C CXX)

option(ONEPASS_PYTHON "Build the Python module" OFF)
option(ONEPASS_TESTS "Build the C++ tests, examples and benchmark calls" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

include(cmake/dependencies.cmake)

# The shared library, the Python module and the tests are all made of these objects.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/core/*.cpp src/cpu/*.cpp src/ops/*.cpp)
list(FILTER sources EXCLUDE REGEX /c_nnpa.cpp$)
add_library(onepass_objects OBJECT ${sources} src/split/offload.cpp src/split/planner.cpp src/split/split.cpp)
target_include_directories(onepass_objects PUBLIC include src)
target_include_directories(onepass_objects SYSTEM PUBLIC ${ONEPASS_DLPACK_INCLUDE} ${ONEPASS_HIGHWAY_INCLUDE})
find_package(Threads REQUIRED)
target_link_libraries(onepass_objects PUBLIC Threads::Threads)
# Without contraction, a formula has the same bits in every loop that it is inlined into.
target_compile_options(onepass_objects PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -ffp-contract=off>)

# A baseline, AVX2 and AVX-512, or NEON and SVE: further targets would add build time and no speed.
set(unused_targets SSSE3 SSE4 AVX3_DL AVX3_ZEN4 AVX3_SPR AVX10_2 NEON NEON_BF16 SVE2 SVE_256 SVE2_128 Z15)
list(TRANSFORM unused_targets PREPEND HWY_)
list(JOIN unused_targets "|" unused_targets)
target_compile_definitions(onepass_objects PUBLIC ONEPASS_VERSION="${PROJECT_VERSION}" PRIVATE
  HWY_HEADER_ONLY "$<$<COMPILE_LANGUAGE:CXX>:HWY_DISABLED_TARGETS=(${unused_targets})>")

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # GCC 12 crashes in this pass on loops whose step is the length of an SVE vector.
  set_source_files_properties(src/cpu/rows/across.cpp src/cpu/rows/along.cpp
    PROPERTIES COMPILE_OPTIONS -fno-ivopts)
endif()

include(cmake/gpu.cmake)
include(cmake/zdnn.cmake)

include(cmake/library.cmake)
if(ONEPASS_PYTHON)
  add_subdirectory(python)
endif()
if(ONEPASS_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_library(onepass_bench MODULE bench/native.cpp)
  target_link_libraries(onepass_bench PRIVATE onepass)
endif()
