# For a build whose zDNN is the model in model/.
add_executable(onepass_zdnn_tests arrays_test.cpp ztensors_test.cpp)
target_include_directories(onepass_zdnn_tests PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(onepass_zdnn_tests PRIVATE onepass_harness onepass_objects)

add_executable(onepass_zdnn_from_c from_c.c)
target_include_directories(onepass_zdnn_from_c PRIVATE ${ONEPASS_ZDNN_INCLUDE})
target_link_libraries(onepass_zdnn_from_c PRIVATE onepass ${ONEPASS_ZDNN_LIBRARY})

set(programs onepass_zdnn_tests onepass_zdnn_from_c onepass-check-nnpa)
add_custom_target(zdnn_tests DEPENDS ${programs})
foreach(program ${programs})
  add_test(NAME ${program} COMMAND ${program})
  set_tests_properties(${program} PROPERTIES LABELS zdnn)
endforeach()
