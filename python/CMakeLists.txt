find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE onepass_objects Python::NumPy ${CMAKE_DL_LIBS})
install(TARGETS _core LIBRARY DESTINATION onepass COMPONENT python)

# pip builds only the module.
if(ONEPASS_ZDNN AND SKBUILD)
  add_dependencies(_core onepass-check-nnpa)
  install(TARGETS onepass-check-nnpa DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
