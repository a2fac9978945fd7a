/// Releases the GIL around driver calls. Any driver call may wait for a stream, and that stream may
/// be waiting for Python code, so holding the GIL could deadlock.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

namespace binding {

namespace nb = nanobind;

/// Releases the GIL for the lifetime of the object.
class released_gil {
 public:
  released_gil() : saved_(PyEval_SaveThread()), outer_(std::exchange(innermost(), this)) {}
  released_gil(const released_gil&) = delete;
  released_gil& operator=(const released_gil&) = delete;
  ~released_gil() {
    innermost() = outer_;
    reacquire();
  }

  /// Runs Python's signal handlers, at most every 50 ms, and throws what they raise.
  void check_signals();
  /// The same as a plain function, for a thread that has released the GIL with this class.
  static void check_signals_of_this_thread() { innermost()->check_signals(); }
  /// Polls `ready` until it returns true, and checks for signals. Returns false if the time ran
  /// out.
  bool poll_until(const std::function<bool()>& ready, std::optional<double> seconds = {});

 private:
  using clock = std::chrono::steady_clock;

  static released_gil*& innermost() noexcept;
  void reacquire() noexcept;

  PyThreadState* saved_;
  released_gil* outer_;  // A signal handler may release the GIL again.
  clock::time_point last_check_ = clock::now();
};

/// Whether the interpreter is shutting down.
bool finalizing() noexcept;

/// Holds a library object for Python, and creates and destroys it without the GIL. At interpreter
/// exit the object is leaked, since destroying it would wait for the GPU.
template <class T>
class owned {
 public:
  template <class... Arguments>
  explicit owned(Arguments... arguments) {
    const released_gil gil;
    object_ = std::make_unique<T>(arguments...);
  }
  owned(const owned&) = delete;
  owned& operator=(const owned&) = delete;
  ~owned() {
    if (finalizing()) {
      std::ignore = object_.release();
    } else {
      const released_gil gil;
      object_.reset();
    }
  }

  T* operator->() const noexcept { return object_.get(); }

 private:
  std::unique_ptr<T> object_;
};

}  // namespace binding
