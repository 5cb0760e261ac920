find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(segfold_benchmarks ${sources})
target_link_libraries(segfold_benchmarks PRIVATE segfold_objects benchmark::benchmark)
# The time is spent in the library.
target_compile_options(segfold_benchmarks PRIVATE -O1)

if(SEGFOLD_TESTS)
  add_test(NAME benchmarks_run COMMAND segfold_benchmarks --smoke)
endif()
