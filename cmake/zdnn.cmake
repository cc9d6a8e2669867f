# Adds IBM Z's accelerator to onepass_objects, and the command that checks it.
option(ONEPASS_ZDNN "Build for the NNPA accelerator of IBM Z; needs zDNN" OFF)
if(NOT ONEPASS_ZDNN)
  return()
endif()

find_path(ONEPASS_ZDNN_INCLUDE zdnn.h)
find_library(ONEPASS_ZDNN_LIBRARY zdnn)
if(NOT ONEPASS_ZDNN_INCLUDE OR NOT ONEPASS_ZDNN_LIBRARY)
  message(FATAL_ERROR "zDNN was not found. Install it, add its prefix to CMAKE_PREFIX_PATH, or set "
    "ONEPASS_ZDNN_INCLUDE to the folder that holds zdnn.h and ONEPASS_ZDNN_LIBRARY to the library.")
endif()

file(GLOB zdnn_sources CONFIGURE_DEPENDS src/zdnn/*.cpp)
target_sources(onepass_objects PRIVATE ${zdnn_sources} src/ops/c_nnpa.cpp)
target_compile_definitions(onepass_objects PUBLIC ONEPASS_ZDNN)
target_include_directories(onepass_objects SYSTEM PUBLIC ${ONEPASS_ZDNN_INCLUDE})
target_link_libraries(onepass_objects PUBLIC ${ONEPASS_ZDNN_LIBRARY})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # What is installed finds a zDNN in any prefix.

add_executable(onepass-check-nnpa tools/check_nnpa.cpp)
target_link_libraries(onepass-check-nnpa PRIVATE onepass_objects)
install(TARGETS onepass-check-nnpa)
