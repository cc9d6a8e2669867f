# Finds the header-only dependencies. One that is not installed is taken from conda-forge.
function(onepass_find_headers variable header package version conda_name)
  if(${variable})
    return()
  endif()
  find_package(${package} ${version} CONFIG QUIET)
  if(${package}_FOUND)
    find_path(${variable} ${header} HINTS ${${package}_DIR}/../../../include REQUIRED)
    return()
  endif()
  set(prefix ${CMAKE_BINARY_DIR}/dependencies/${package})
  find_package(Python REQUIRED COMPONENTS Interpreter)
  message(STATUS "Fetching ${conda_name} ${version} from conda-forge")
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch_headers.py ${prefix} ${conda_name}==${version}
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "${package} ${version} is not installed and could not be fetched. Install it, "
      "set ${variable} to the folder that holds ${header}, or run `pip install py-rattler`.")
  endif()
  set(${variable} ${prefix}/include CACHE PATH "The folder that holds ${header}" FORCE)
endfunction()

onepass_find_headers(ONEPASS_HIGHWAY_INCLUDE hwy/highway.h hwy 1.4.0 libhwy)
onepass_find_headers(ONEPASS_DLPACK_INCLUDE dlpack/dlpack.h dlpack 1.3 dlpack)
if(ONEPASS_TESTS)
  onepass_find_headers(ONEPASS_DOCTEST_INCLUDE doctest/doctest.h doctest 2.5.2 doctest)
endif()
