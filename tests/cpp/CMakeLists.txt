file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
add_library(onepass_harness OBJECT harness.cpp main.cpp)
target_include_directories(onepass_harness PUBLIC .)
target_include_directories(onepass_harness SYSTEM PUBLIC ${ONEPASS_DOCTEST_INCLUDE})
target_link_libraries(onepass_harness PUBLIC onepass_objects)
target_compile_options(onepass_harness PUBLIC -O1)  # Builds in half the time.
add_executable(onepass_tests ${suites})
target_link_libraries(onepass_tests PRIVATE onepass_harness onepass_objects)

foreach(suite ${suites})
  add_test(NAME ${suite} COMMAND onepass_tests --source-file=*/${suite})
endforeach()

if(ONEPASS_ZDNN AND EXISTS ${ONEPASS_ZDNN_INCLUDE}/zdnn_model.h)
  add_subdirectory(../zdnn zdnn)
endif()

# Installs the library, then builds and runs the examples as a project of their own.
if(NOT CMAKE_CROSSCOMPILING)
  set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
  add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix} --component Unspecified)
  set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
  foreach(language c cpp)
    add_test(NAME example_${language} COMMAND ${CMAKE_CTEST_COMMAND}
      --build-and-test ${PROJECT_SOURCE_DIR}/examples/${language} ${CMAKE_CURRENT_BINARY_DIR}/example_${language}
      --build-generator ${CMAKE_GENERATOR} --build-makeprogram ${CMAKE_MAKE_PROGRAM}
      --build-options -DCMAKE_PREFIX_PATH=${prefix}
      --test-command example)
    set_tests_properties(example_${language} PROPERTIES FIXTURES_REQUIRED installed)
  endforeach()
endif()
