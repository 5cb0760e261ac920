find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(segfold_tests ${sources})
target_include_directories(segfold_tests PRIVATE .)
target_link_libraries(segfold_tests PRIVATE segfold_objects GTest::gmock GTest::gtest_main)
add_test(NAME all COMMAND segfold_tests)
