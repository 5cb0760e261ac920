# The Python module. It holds the whole library, and never links libtorch.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/python/*.cpp)
nanobind_add_module(segfold_python NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(segfold_python PRIVATE segfold_objects)
target_link_options(segfold_python PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/python/exports.map)
set_target_properties(segfold_python PROPERTIES OUTPUT_NAME _native)
install(TARGETS segfold_python DESTINATION segfold COMPONENT python)
