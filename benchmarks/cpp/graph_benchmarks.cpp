#include "harness.h"

namespace segfold::bench {
namespace {

constexpr int64_t kDegree = 16;
constexpr int64_t kHeads = 4;

// A random graph, with `kHeads` heads of features on each node.
struct Network {
  explicit Network(const benchmark::State& state)
      : nodes(rows_for(128)),
        edge_index(random_index({2, nodes * kDegree}, nodes)),
        graph(edge_index, nodes),
        x(random_values({nodes, kHeads, state.range(0) / kHeads})) {}

  int64_t nodes;
  Tensor edge_index;
  Graph graph;
  Tensor x;
};

void over_features(benchmark::internal::Benchmark* family) {
  family->Apply(in_wall_time)->ArgName("features")->Arg(16)->Arg(128);
}

void graph_aggregate(benchmark::State& state, Reduction reduction) {
  const Network in(state);
  measure(state, {in.edge_index.at(0, 0), in.x},
          [&] { return in.graph.aggregate(in.x, {reduction}); });
}
BENCHMARK_CAPTURE(graph_aggregate, sum, Reduction::kSum)->Apply(over_features);
BENCHMARK_CAPTURE(graph_aggregate, max, Reduction::kMax)->Apply(over_features);

void graph_edge_dot(benchmark::State& state) {
  const Network in(state);
  measure(state, {in.edge_index, in.x}, [&] { return in.graph.edge_dot(in.x, in.x); });
}
BENCHMARK(graph_edge_dot)->Apply(over_features);

void graph_attend(benchmark::State& state) {
  const Network in(state);
  const Tensor score = random_values({in.nodes, kHeads});
  measure(state, {in.edge_index.at(0, 0), score, in.x},
          [&] { return in.graph.attend(score, score, in.x); });
}
BENCHMARK(graph_attend)->Apply(over_features);

void graph_softmax(benchmark::State& state) {
  const int64_t nodes = rows_for(128);
  const Tensor edge_index = random_index({2, nodes * kDegree}, nodes);
  const Graph graph(edge_index, nodes);
  const Tensor scores = random_values({graph.num_edges(), kHeads});
  measure(state, {edge_index.at(0, 1), scores}, [&] { return graph.softmax(scores); });
}
BENCHMARK(graph_softmax)->Apply(in_wall_time);

}  // namespace
}  // namespace segfold::bench
