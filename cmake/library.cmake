# The shared library for C++ programs, and its package for find_package(segfold).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# All its code comes from `segfold_objects`, but CMake wants a source.
add_library(segfold SHARED include/segfold/segfold.h)
add_library(segfold::segfold ALIAS segfold)
target_link_libraries(segfold PRIVATE $<BUILD_INTERFACE:segfold_objects>)
target_include_directories(segfold INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(segfold INTERFACE cxx_std_20)
target_link_options(segfold PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(segfold PROPERTIES LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/segfold)
write_basic_package_version_file(segfold-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS segfold EXPORT segfold COMPONENT cpp)
install(EXPORT segfold NAMESPACE segfold:: FILE segfold-config.cmake DESTINATION ${package_dir}
  COMPONENT cpp)
install(FILES ${PROJECT_BINARY_DIR}/segfold-config-version.cmake DESTINATION ${package_dir}
  COMPONENT cpp)
install(DIRECTORY include/segfold TYPE INCLUDE COMPONENT cpp)
