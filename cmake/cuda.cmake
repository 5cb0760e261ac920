# Compiles src/cuda, if asked to or if this machine has both a toolkit and a GPU.

set(SEGFOLD_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set_property(CACHE SEGFOLD_CUDA PROPERTY STRINGS AUTO ON OFF)

if(SEGFOLD_CUDA STREQUAL "AUTO")
  execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(NOT gpus MATCHES "GPU 0")
    message(STATUS "segfold: building without CUDA, since there is no GPU")
    return()
  endif()
elseif(NOT SEGFOLD_CUDA)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(SEGFOLD_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
    PATH_SUFFIXES bin)
  if(SEGFOLD_NVCC)
    set(CMAKE_CUDA_COMPILER ${SEGFOLD_NVCC})
  elseif(SEGFOLD_CUDA STREQUAL "AUTO")
    message(STATUS "segfold: building without CUDA, since there is no nvcc")
    return()
  else()
    message(FATAL_ERROR "SEGFOLD_CUDA is on, but nvcc was not found. Put it on the PATH, or set "
      "CUDA_HOME to the toolkit's directory.")
  endif()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  # These versions do not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

file(GLOB kernels CONFIGURE_DEPENDS src/cuda/*.cu)
segfold_add_objects(segfold_cuda ${kernels})
target_compile_options(segfold_cuda PRIVATE --expt-relaxed-constexpr)
if(SEGFOLD_TESTS)
  # device.cu holds only CUB's kernels, of which the 64-bit scan spills one register.
  list(FILTER kernels EXCLUDE REGEX "/device\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES
    COMPILE_OPTIONS "-Xptxas=--warn-on-spills,--warning-as-error")
endif()
target_compile_definitions(segfold_core PRIVATE SEGFOLD_WITH_CUDA)
# The static runtime loads the driver at the first call on a GPU, so one package serves all machines.
target_link_libraries(segfold_objects INTERFACE CUDA::cudart_static)
