# A project of its own, which uses an installed segfold. From the repository's root:
#
#   cmake -S . -B build/cpp && cmake --build build/cpp -j
#   cmake --install build/cpp --prefix build/prefix
#   cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=$PWD/build/prefix
#   cmake --build build/example && build/example/example
cmake_minimum_required(VERSION 3.25)
project(segfold_example LANGUAGES CXX)

find_package(segfold 0.1 REQUIRED)

add_executable(example example.cpp)
target_link_libraries(example PRIVATE segfold::segfold)
