#include "python/arrays.h"

#include <nanobind/ndarray.h>

#include <array>
#include <cstdint>
#include <deque>

#include "core/memory.h"
#include "core/message.h"
#include "segfold/errors.h"

namespace segfold::python {
namespace {

// Never destroyed, since the interpreter is gone by the time that statics are.
std::deque<Framework>& frameworks() {
  static auto* const all = new std::deque<Framework>;
  return *all;
}

std::optional<Dtype> dtype_from(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  constexpr Code kCodes[kDtypeCount] = {
      Code::Bool, Code::Int,  Code::Int,   Code::Int,    Code::Int,   Code::UInt, Code::UInt,
      Code::UInt, Code::UInt, Code::Float, Code::Bfloat, Code::Float, Code::Float};
  for (int number = 0; number < kDtypeCount; ++number) {
    const auto dtype = static_cast<Dtype>(number);
    if (type == nb::dlpack::dtype{static_cast<uint8_t>(kCodes[number]),
                                  static_cast<uint8_t>(8 * size_of(dtype)), 1}) {
      return dtype;
    }
  }
  return std::nullopt;
}

std::optional<Device> device_from(nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device{};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device{DeviceKind::kCuda, device.device_id};
    default:
      return std::nullopt;
  }
}

bool is_aligned(const TensorView& view) {
  return reinterpret_cast<uintptr_t>(view.data) % size_of(view.dtype) == 0;
}

nb::object tuple_of(const Dims& shape) {
  nb::object sizes = nb::steal(PyTuple_New(shape.size()));
  for (int axis = 0; axis < shape.size(); ++axis) {
    PyTuple_SetItem(sizes.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  }
  return sizes;
}

}  // namespace

Framework::Framework(nb::handle description)
    : is_watched(description.attr("is_watched")),
      is_negated(description.attr("is_negated")),
      is_grad_enabled(description.attr("is_grad_enabled")),
      record(description.attr("record")),
      mark_written(description.attr("mark_written")),
      types_(description.attr("types")),
      dtypes_(description.attr("dtypes")),
      dtype_codes_(description.attr("dtype_codes")),
      to_dlpack_(description.attr("to_dlpack")),
      empty_(description.attr("empty")),
      address_(description.attr("address")),
      threads_(description.attr("threads")),
      stream_(description.attr("stream")) {}

bool Framework::owns(nb::handle array, bool allow_subclass) const {
  for (const nb::handle type : nb::borrow<nb::tuple>(types_)) {
    if (array.type().is(type)) return true;
  }
  return allow_subclass && nb::isinstance(array, types_);
}

std::optional<TensorView> Framework::view_of(nb::handle array, bool to_write) const {
  std::optional<TensorView> view =
      to_dlpack_.is_none() ? view_of_buffer(array, to_write) : view_of_capsule(array);
  const bool usable = view && is_aligned(*view) && (view->data != nullptr || view->count() == 0);
  if (!usable) view.reset();
  return view;
}

// Asks for no format, which NumPy could not give for bfloat16.
std::optional<TensorView> Framework::view_of_buffer(nb::handle array, bool to_write) const {
  static const nb::handle dtype_name = PyUnicode_InternFromString("dtype");
  const nb::handle code = PyDict_GetItem(dtype_codes_.ptr(), nb::getattr(array, dtype_name).ptr());
  if (!code) return std::nullopt;
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&buffer, PyBuffer_Release);
  if (buffer.ndim > kMaxRank || (to_write && buffer.readonly != 0)) return std::nullopt;
  TensorView view{buffer.buf, static_cast<Dtype>(nb::cast<int>(code))};
  const int size = size_of(view.dtype);
  for (int axis = 0; axis < buffer.ndim; ++axis) {
    if (buffer.shape[axis] > 1 && (buffer.strides[axis] & (size - 1)) != 0) return std::nullopt;
    view.shape.push_back(buffer.shape[axis]);
    view.strides.push_back(buffer.strides[axis] / size);
  }
  return view;
}

std::optional<TensorView> Framework::view_of_capsule(nb::handle array) const {
  // The export fails for a tensor without plain memory, such as a sparse or a meta one.
  const nb::object capsule =
      nb::steal(PyObject_CallFunctionObjArgs(to_dlpack_.ptr(), array.ptr(), nullptr));
  const auto* tensor = static_cast<const nb::dlpack::dltensor*>(
      capsule.is_valid() ? PyCapsule_GetPointer(capsule.ptr(), "dltensor") : nullptr);
  if (tensor == nullptr) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<Dtype> dtype = dtype_from(tensor->dtype);
  const std::optional<Device> device = device_from(tensor->device);
  if (!dtype || !device || tensor->ndim > kMaxRank) return std::nullopt;
  const Dims shape(tensor->shape, tensor->shape + tensor->ndim);
  return TensorView{
      static_cast<std::byte*>(tensor->data) + tensor->byte_offset, *dtype, *device, shape,
      tensor->strides != nullptr ? Dims(tensor->strides, tensor->strides + tensor->ndim)
                                 : packed_strides(shape)};
}

// torch parses its arguments fastest with each size on its own, and with no dtype.
nb::object Framework::call_empty(nb::handle like, const Dims& shape, nb::handle dtype) const {
  static const nb::handle keywords =
      nb::make_tuple(nb::steal(PyUnicode_InternFromString("dtype"))).release();
  std::array<nb::object, kMaxRank> sizes;
  std::array<PyObject*, kMaxRank + 2> arguments = {like.ptr()};
  const int count = std::max(shape.size(), 1);
  for (int axis = 0; axis < count; ++axis) {
    sizes[axis] = shape.empty() ? tuple_of(shape) : nb::int_(shape[axis]);
    arguments[axis + 1] = sizes[axis].ptr();
  }
  arguments[count + 1] = dtype.ptr();
  PyObject* array = PyObject_Vectorcall(empty_.ptr(), arguments.data(), count + 1,
                                        dtype ? keywords.ptr() : nullptr);
  if (array == nullptr) throw nb::python_error();
  return nb::steal(array);
}

std::pair<nb::object, TensorView> Framework::empty(nb::handle like, const TensorView& like_view,
                                                   Dtype dtype, const Dims& shape) const {
  const Device device = like_view.device;
  const nb::object type = dtypes_[static_cast<int>(dtype)];
  nb::object array;
  try {
    array =
        to_dlpack_.is_none()
            ? empty_(tuple_of(shape), type)
            : call_empty(like, shape, dtype == like_view.dtype ? nb::handle() : nb::handle(type));
  } catch (const nb::python_error& error) {
    // torch reports a failed allocation as a RuntimeError.
    if (!error.matches(PyExc_MemoryError) && !error.matches(PyExc_RuntimeError)) throw;
    fail<MemoryError>("cannot allocate an array of shape ", shape, " and dtype ", dtype, ": ",
                      nb::str(error.value()).c_str());
  }
  void* data =
      address_.is_none() ? view_of(array, true)->data : PyLong_AsVoidPtr(address_(array).ptr());
  if (device.kind == DeviceKind::kCpu) prefer_huge_pages(data, product(shape) * size_of(dtype));
  return {std::move(array), TensorView{data, dtype, device, shape, packed_strides(shape)}};
}

Context Framework::context_for(nb::handle like, const TensorView& like_view) const {
  const Device device = like_view.device;
  if (device.kind == DeviceKind::kCpu) {
    return {.threads = threads_.is_none() ? 0 : nb::cast<int>(threads_())};
  }
  const auto allocate = [this, like, &like_view](size_t bytes) {
    const nb::gil_scoped_acquire gil;
    auto [array, view] = empty(like, like_view, Dtype::kUInt8, {static_cast<int64_t>(bytes)});
    return std::shared_ptr<void>(view.data, [owner = array.release()](void* /*data*/) {
      const nb::gil_scoped_acquire gil;
      owner.dec_ref();
    });
  };
  return {.stream = PyLong_AsVoidPtr(stream_(device.id).ptr()), .allocate = allocate};
}

void add_framework(nb::handle description) { frameworks().emplace_back(description); }

const Framework* framework_of(nb::handle array, bool allow_subclass) {
  for (const Framework& framework : frameworks()) {
    if (framework.owns(array, allow_subclass)) return &framework;
  }
  return nullptr;
}

}  // namespace segfold::python
