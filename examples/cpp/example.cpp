// Reduces segments, passes messages over a graph, infers a shape, and handles a bad index.
#include <segfold/segfold.h>

#include <cstdint>
#include <iostream>
#include <string_view>
#include <vector>

namespace sf = segfold;

namespace {

template <class T>
void print(std::string_view label, const sf::Tensor& tensor) {
  std::cout << label << ':';
  for (const T value : tensor.elements<T>()) std::cout << ' ' << value;
  std::cout << '\n';
}

}  // namespace

int main() {
  // A view copies nothing. Each result owns its memory.
  const std::vector<float> values = {1, 8, 3, 4, 5, 6, 7, 2};
  const sf::TensorView rows = sf::view(values, {4, 2});

  // Two segments: rows 0 and 1, and rows 2 and 3.
  const std::vector<int64_t> indptr = {0, 2, 4};
  const sf::Reduced largest = sf::segment_reduce(
      rows, sf::view(indptr), {.reduce = sf::Reduction::kMax, .return_arg = true});
  print<float>("segment max", largest.values);
  print<int64_t>("found in rows", *largest.arg);

  // The edges 0 -> 1, 2 -> 1 and 3 -> 0: sources, then targets.
  const std::vector<int32_t> edges = {0, 2, 3, 1, 1, 0};
  const sf::Graph graph(sf::view(edges, {2, 3}), 4);
  print<float>("mean of neighbours",
               graph.aggregate(rows, {.reduce = sf::Reduction::kMean}).values);

  const std::vector<sf::Spec> results =
      sf::infer("segment_max_csr", {{"src", sf::Spec{sf::Shape{1000, 64}, sf::Dtype::kFloat32}},
                                    {"indptr", sf::Spec{sf::Shape{101}, sf::Dtype::kInt32}}});
  std::cout << "inferred shape:";
  for (const sf::Size size : *results[0].shape) std::cout << ' ' << size.value();
  std::cout << '\n';

  try {
    const std::vector<int64_t> index = {0, 4};
    sf::gather(rows, sf::view(index));
  } catch (const sf::IndexError& error) {
    std::cout << error.what() << '\n';
  }
}
