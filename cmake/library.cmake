# The shared library, and the package that find_package(onepass) finds.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(onepass SHARED)
add_library(onepass::onepass ALIAS onepass)
target_link_libraries(onepass PRIVATE onepass_objects)
target_compile_features(onepass INTERFACE cxx_std_20)
# It rises whenever a public struct changes.
set_target_properties(onepass PROPERTIES SOVERSION 2)

# onepass.h needs DLPack's header. The installed copy stays out of the way of the user's own.
set(private_headers ${CMAKE_INSTALL_INCLUDEDIR}/onepass/third_party)
target_include_directories(onepass INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${ONEPASS_DLPACK_INCLUDE}>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>" "$<INSTALL_INTERFACE:${private_headers}>")

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/onepass)
install(TARGETS onepass EXPORT onepass)
install(DIRECTORY include/onepass TYPE INCLUDE)
install(FILES ${ONEPASS_DLPACK_INCLUDE}/dlpack/dlpack.h DESTINATION ${private_headers}/dlpack)
install(EXPORT onepass NAMESPACE onepass:: FILE onepass-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(onepass-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/onepass-config-version.cmake DESTINATION ${package_dir})
