/// Runs the collectives over MPI. It is all in this header, so that only a program that includes it
/// needs MPI, and any implementation will do.
#pragma once

#include <mpi.h>

#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "segfold/collective.h"
#include "segfold/errors.h"

namespace segfold {

/// For arrays on the CPU. All ranks of `group` construct it together, and destroy it before
/// `MPI_Finalize`. It uses a duplicate of `group`, so its messages never meet the program's own.
class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(MPI_Comm group = MPI_COMM_WORLD) {
    int is_between_groups = 0;
    require(MPI_Comm_test_inter(group, &is_between_groups));
    if (is_between_groups != 0) throw ValueError("MpiCommunicator: expected an intracommunicator");
    require(MPI_Comm_rank(group, &rank_));
    require(MPI_Comm_size(group, &size_));
    require(MPI_Comm_dup(group, &group_));
  }
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;
  ~MpiCommunicator() override {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0) MPI_Comm_free(&group_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void exchange(std::span<const Message> sends, std::span<const Message> receives,
                Device /*device*/, void* /*stream*/) override {
    std::vector<MPI_Request> requests(sends.size() + receives.size(), MPI_REQUEST_NULL);
    MPI_Request* next = requests.data();
    for (const auto& [peer, data, bytes] : receives) {
      require(MPI_Irecv(data, static_cast<int>(bytes), MPI_BYTE, peer, 0, group_, next++));
    }
    for (const auto& [peer, data, bytes] : sends) {
      require(MPI_Isend(data, static_cast<int>(bytes), MPI_BYTE, peer, 0, group_, next++));
    }
    require(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE));
  }

 private:
  static void require(int status) {
    if (status == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    MPI_Error_string(status, text, &length);
    throw std::runtime_error("segfold: MPI failed: " + std::string(text, length));
  }

  MPI_Comm group_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace segfold
