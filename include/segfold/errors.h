#pragma once

#include <stdexcept>

namespace segfold {

/// The base of every error about a call. Python raises its built-in exception of the same name.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A dtype or a kind of argument that the operator does not take.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// A wrong shape, device or option.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An index or `indptr` entry out of range.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A result that cannot be allocated.
class MemoryError : public Error {
 public:
  using Error::Error;
};

}  // namespace segfold
