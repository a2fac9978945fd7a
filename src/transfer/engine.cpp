#include <headrace/engine.hpp>

#include "base/api_call.hpp"
#include "transfer/array_request.hpp"
#include "transfer/batch_request.hpp"
#include "transfer/engine_core.hpp"

namespace headrace {
namespace {

using namespace detail;

engine_core& live(const std::shared_ptr<engine_core>& core) {
  if (!core) fail(errc::invalid_state, "the engine was moved from");
  return *core;
}

enum class mode { blocking, async };

/// The body of every batch and array function. `engine` is null for a free one.
template <class Subject, class Options>
transfer call(const char* name, mode how, const std::shared_ptr<engine_core>* engine,
              const Subject& subject, stream_ref stream, const Options& options) {
  return api_call(name, 0, [&] {
    engine_core* const chosen = engine != nullptr ? &live(*engine) : nullptr;
    const auto core_of = [chosen](int gpu) -> engine_core& {
      return chosen != nullptr ? *chosen : default_engine(gpu);
    };
    const auto send = [&](const auto& request) {
      if (how == mode::async) return transfer(core_of(request.gpu).copy_async(request));
      core_of(request.gpu).copy(request);
      return transfer();
    };
    const any_request request =
        check(subject, options,
              {.stream = stream,
               .gpu = chosen != nullptr ? std::optional(chosen->gpu()) : std::nullopt,
               .blocking = how == mode::blocking,
               .alert = [core_of](int gpu) { core_of(gpu).alert_workers(); }});
    if (const auto* plain = std::get_if<copy_request>(&request)) return send(*plain);
    if (const auto* shaped = std::get_if<shaped_request>(&request)) return send(*shaped);
    return transfer();
  });
}

array_call gathering(const view& dst, const view& table, const view& rows) {
  return {.dst = dst, .src = table, .rows = &rows, .rows_way = direction::upload};
}

array_call scattering(const view& table, const view& src, const view& rows) {
  return {.dst = table, .src = src, .rows = &rows, .rows_way = direction::download};
}

}  // namespace

void copy(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  api_call("copy", bytes, [&] {
    if (bytes == 0) return;
    const copy_request request = check_copy(dst, src, bytes, stream, {});
    default_engine(request.gpu).copy(request);
  });
}

transfer copy_async(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  return api_call("copy_async", bytes, [&] {
    if (bytes == 0) return transfer();
    const copy_request request = check_copy(dst, src, bytes, stream, {});
    return transfer(default_engine(request.gpu).copy_async(request));
  });
}

void copy(std::span<const piece> pieces, stream_ref stream, const batch_options& options) {
  call("copy", mode::blocking, nullptr, pieces, stream, options);
}

transfer copy_async(std::span<const piece> pieces, stream_ref stream,
                    const batch_options& options) {
  return call("copy_async", mode::async, nullptr, pieces, stream, options);
}

void copy(const batch_plan& plan, stream_ref stream, const batch_options& options) {
  call("copy", mode::blocking, nullptr, plan, stream, options);
}

transfer copy_async(const batch_plan& plan, stream_ref stream, const batch_options& options) {
  return call("copy_async", mode::async, nullptr, plan, stream, options);
}

void copy(const view& dst, const view& src, stream_ref stream, const copy_options& options) {
  call("copy", mode::blocking, nullptr, array_call{.dst = dst, .src = src}, stream, options);
}

transfer copy_async(const view& dst, const view& src, stream_ref stream,
                    const copy_options& options) {
  return call("copy_async", mode::async, nullptr, array_call{.dst = dst, .src = src}, stream,
              options);
}

void gather(const view& dst, const view& table, const view& rows, stream_ref stream,
            const copy_options& options) {
  call("gather", mode::blocking, nullptr, gathering(dst, table, rows), stream, options);
}

transfer gather_async(const view& dst, const view& table, const view& rows, stream_ref stream,
                      const copy_options& options) {
  return call("gather_async", mode::async, nullptr, gathering(dst, table, rows), stream, options);
}

void scatter(const view& table, const view& src, const view& rows, stream_ref stream,
             const copy_options& options) {
  call("scatter", mode::blocking, nullptr, scattering(table, src, rows), stream, options);
}

transfer scatter_async(const view& table, const view& src, const view& rows, stream_ref stream,
                       const copy_options& options) {
  return call("scatter_async", mode::async, nullptr, scattering(table, src, rows), stream, options);
}

batch_plan::batch_plan(std::span<const piece> pieces)
    : checked_(api_call("batch_plan", 0, [pieces] { return check_for_plan(pieces); })) {}

engine_stats stats(std::optional<int> device) {
  return api_call("stats", 0, [&] { return default_engine(resolve_gpu(device)).stats(); });
}

engine::engine(const engine_options& options) {
  api_call("engine", 0, [&] {
    core_ = engine_core::make(options);
    core_->warm_up();
  });
}

engine::engine(engine&&) noexcept = default;
engine& engine::operator=(engine&&) noexcept = default;
engine::~engine() = default;

void engine::copy(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  api_call("copy", bytes, [&] {
    engine_core& core = live(core_);
    if (bytes != 0) core.copy(check_copy(dst, src, bytes, stream, core.gpu()));
  });
}

transfer engine::copy_async(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  return api_call("copy_async", bytes, [&] {
    engine_core& core = live(core_);
    if (bytes == 0) return transfer();
    return transfer(core.copy_async(check_copy(dst, src, bytes, stream, core.gpu())));
  });
}

void engine::copy(std::span<const piece> pieces, stream_ref stream, const batch_options& options) {
  call("copy", mode::blocking, &core_, pieces, stream, options);
}

transfer engine::copy_async(std::span<const piece> pieces, stream_ref stream,
                            const batch_options& options) {
  return call("copy_async", mode::async, &core_, pieces, stream, options);
}

void engine::copy(const batch_plan& plan, stream_ref stream, const batch_options& options) {
  call("copy", mode::blocking, &core_, plan, stream, options);
}

transfer engine::copy_async(const batch_plan& plan, stream_ref stream,
                            const batch_options& options) {
  return call("copy_async", mode::async, &core_, plan, stream, options);
}

void engine::copy(const view& dst, const view& src, stream_ref stream,
                  const copy_options& options) {
  call("copy", mode::blocking, &core_, array_call{.dst = dst, .src = src}, stream, options);
}

transfer engine::copy_async(const view& dst, const view& src, stream_ref stream,
                            const copy_options& options) {
  return call("copy_async", mode::async, &core_, array_call{.dst = dst, .src = src}, stream,
              options);
}

void engine::gather(const view& dst, const view& table, const view& rows, stream_ref stream,
                    const copy_options& options) {
  call("gather", mode::blocking, &core_, gathering(dst, table, rows), stream, options);
}

transfer engine::gather_async(const view& dst, const view& table, const view& rows,
                              stream_ref stream, const copy_options& options) {
  return call("gather_async", mode::async, &core_, gathering(dst, table, rows), stream, options);
}

void engine::scatter(const view& table, const view& src, const view& rows, stream_ref stream,
                     const copy_options& options) {
  call("scatter", mode::blocking, &core_, scattering(table, src, rows), stream, options);
}

transfer engine::scatter_async(const view& table, const view& src, const view& rows,
                               stream_ref stream, const copy_options& options) {
  return call("scatter_async", mode::async, &core_, scattering(table, src, rows), stream, options);
}

engine_stats engine::stats() const {
  return api_call("stats", 0, [this] { return live(core_).stats(); });
}

}  // namespace headrace
