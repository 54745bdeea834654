// The engine as JavaScript sees it. packages/backends/src/engine/addon.ts has the types.
#include "addon/module.h"
#include "addon/values.h"
#include "addon/world.h"

namespace espalier::addon {

namespace {

/// What a model's JavaScript object and its running call share, so that either may go first.
struct Shared {
  std::optional<Model> model;
  /// The model's device, if it is being profiled.
  ProfiledDevice* profiler = nullptr;
  bool busy = false;
};

/// Runs one call off the JavaScript thread, and settles a promise with its result.
template <class Work>
class Call final : public Napi::AsyncWorker {
 public:
  Call(Napi::Env env, std::shared_ptr<Shared> shared, Work work)
      : AsyncWorker(env), deferred_(env), shared_(std::move(shared)), work_(std::move(work)) {}

  Napi::Promise promise() const { return deferred_.Promise(); }

 private:
  void Execute() override {
    Model& model = *shared_->model;
    exchangesBefore_ = model.ranks().exchanges();
    enterThread();
    try {
      if constexpr (std::is_void_v<Result>) {
        work_(model);
      } else {
        result_ = work_(model);
      }
      // Another model's exchanges must not overtake these on the device, on some ranks and not on others.
      if (hasExchanged()) model.synchronize();
    } catch (const OutOfMemory&) {
      code_ = "ENOMEM";
      throw;
    } catch (const PeerFailure&) {
      code_ = "EPEER";
      throw;
    }
  }

  bool hasExchanged() const { return shared_->model->ranks().exchanges() != exchangesBefore_; }

  void OnOK() override {
    shared_->busy = false;
    try {
      deferred_.Resolve(toJs(Env(), result_));
    } catch (const Napi::Error& error) {
      deferred_.Reject(error.Value());
    }
  }

  void OnError(const Napi::Error& error) override {
    shared_->busy = false;
    if (code_) error.Value().Set("code", code_);
    if (hasExchanged()) error.Value().Set("midExchange", true);
    deferred_.Reject(error.Value());
  }

  using Result = std::invoke_result_t<Work, Model&>;

  Napi::Promise::Deferred deferred_;
  std::shared_ptr<Shared> shared_;
  Work work_;
  const char* code_ = nullptr;
  int64_t exchangesBefore_ = 0;
  std::conditional_t<std::is_void_v<Result>, std::monostate, Result> result_{};
};

const char* scoringPhase(bool backward) {
  return backward ? "forward+backward" : "forward";
}

class NativeModel final : public Napi::ObjectWrap<NativeModel> {
 public:
  static Napi::Function define(Napi::Env env) {
    return DefineClass(env, "Model",
                       {
                           InstanceMethod<&NativeModel::sizes>("sizes"),
                           InstanceMethod<&NativeModel::shards>("shards"),
                           InstanceMethod<&NativeModel::connect>("connect"),
                           InstanceMethod<&NativeModel::publish>("publish"),
                           InstanceMethod<&NativeModel::gatherWeights>("gatherWeights"),
                           InstanceMethod<&NativeModel::configure>("configure"),
                           InstanceMethod<&NativeModel::quantize>("quantize"),
                           InstanceMethod<&NativeModel::attach>("attach"),
                           InstanceMethod<&NativeModel::detach>("detach"),
                           InstanceMethod<&NativeModel::writeRows>("writeRows"),
                           InstanceMethod<&NativeModel::readWeight>("readWeight"),
                           InstanceMethod<&NativeModel::readMerged>("readMerged"),
                           InstanceMethod<&NativeModel::resetCache>("resetCache"),
                           InstanceMethod<&NativeModel::release>("release"),
                           InstanceMethod<&NativeModel::tune>("tune"),
                           InstanceMethod<&NativeModel::encodeImage>("encodeImage"),
                           InstanceMethod<&NativeModel::backwardImage>("backwardImage"),
                           InstanceMethod<&NativeModel::dropImage>("dropImage"),
                           InstanceMethod<&NativeModel::sample>("sample"),
                           InstanceMethod<&NativeModel::score>("score"),
                           InstanceMethod<&NativeModel::values>("values"),
                           InstanceMethod<&NativeModel::step>("step"),
                           InstanceMethod<&NativeModel::clearGradients>("clearGradients"),
                           InstanceMethod<&NativeModel::takeProfile>("takeProfile"),
                           InstanceMethod<&NativeModel::close>("close"),
                       });
  }

  explicit NativeModel(const Napi::CallbackInfo& args) : ObjectWrap(args) {
    auto device = makeDevice(static_cast<int>(toInteger(args[3], "threads")));
    if (!args[4].IsUndefined() && toBoolean(args[4], "profile")) {
      auto profiled = std::make_shared<ProfiledDevice>(std::move(device));
      shared_->profiler = profiled.get();
      device = std::move(profiled);
    }
    const Graph graph = toGraph(args[0]);
    try {
      shared_->model.emplace(std::move(device), graph, toDtype(args[1]), toBoolean(args[2], "trainable"),
                             toPlacement(args[5]));
    } catch (const std::invalid_argument& refusal) {
      auto error = Napi::Error::New(args.Env(), refusal.what());
      error.Value().Set("code", "EINVAL");
      throw error;
    }
    if (shared_->profiler) shared_->profiler->setHead(shared_->model->parameter(graph.head).packed());
  }

 private:
  Model& idleModel() const {
    require(shared_->model.has_value(), "The model is closed.");
    require(!shared_->busy, "The engine takes one call at a time.");
    return *shared_->model;
  }

  template <class Work>
  Napi::Value start(Napi::Env env, Work work) {
    idleModel();
    auto* call = new Call(env, shared_, std::move(work));  // It deletes itself once it has settled.
    call->Queue();
    shared_->busy = true;
    return call->promise();
  }

  Napi::Value sizes(const Napi::CallbackInfo& args) { return sizesOf(args.Env(), idleModel()); }

  Napi::Value shards(const Napi::CallbackInfo& args) {
    std::vector<int32_t> bounds;
    for (const Parameter& parameter : idleModel().parametersOf(toAdapterId(args[0]))) {
      bounds.push_back(static_cast<int32_t>(parameter.shard().firstRow));
      bounds.push_back(static_cast<int32_t>(parameter.shard().rows));
    }
    return toJs(args.Env(), bounds);
  }

  Napi::Value connect(const Napi::CallbackInfo& args) {
    return start(args.Env(), [world = toWorld(args[0])](Model& model) { model.connect(world); });
  }

  Napi::Value publish(const Napi::CallbackInfo& args) {
    return start(args.Env(), [adapter = toAdapterId(args[0])](Model& model) { model.publish(adapter); });
  }

  Napi::Value gatherWeights(const Napi::CallbackInfo& args) {
    return start(args.Env(), [](Model& model) { model.gatherWeights(true); });
  }

  Napi::Value configure(const Napi::CallbackInfo& args) {
    return start(args.Env(), [savers = toMemorySavers(args[0])](Model& model) { model.configure(savers); });
  }

  Napi::Value quantize(const Napi::CallbackInfo& args) {
    return start(args.Env(), [](Model& model) { model.quantize(); });
  }

  Napi::Value attach(const Napi::CallbackInfo& args) {
    return start(args.Env(),
                 [spec = toAdapterSpec(args[0]), trainable = toBoolean(args[1], "trainable")](Model& model) {
                   return static_cast<double>(model.attach(spec, trainable));
                 });
  }

  Napi::Value detach(const Napi::CallbackInfo& args) {
    return start(args.Env(), [adapter = toAdapterId(args[0])](Model& model) { model.detach(adapter); });
  }

  Napi::Value writeRows(const Napi::CallbackInfo& args) {
    return start(args.Env(),
                 [index = toInteger(args[0], "weight"), part = toWeightPart(args[1]),
                  firstRow = toInteger(args[2], "firstRow"), values = toVector<float>(args[3], "values"),
                  adapter = toAdapterId(args[4])](Model& model) {
                   model.parameter(index, adapter).writeRows(firstRow, values, part);
                 });
  }

  Napi::Value readWeight(const Napi::CallbackInfo& args) {
    const int64_t index = toInteger(args[0], "weight");
    const WeightPart part = toWeightPart(args[1]);
    const int64_t adapter = toAdapterId(args[4]);
    if (args[2].IsUndefined()) {
      return start(args.Env(), [=](Model& model) { return model.parameter(index, adapter).read(part); });
    }
    const int64_t firstRow = toInteger(args[2], "firstRow");
    const int64_t rows = toInteger(args[3], "rows");
    return start(args.Env(),
                 [=](Model& model) { return model.parameter(index, adapter).read(part, firstRow, rows); });
  }

  Napi::Value readMerged(const Napi::CallbackInfo& args) {
    return start(args.Env(), [index = toInteger(args[0], "weight"), firstRow = toInteger(args[1], "firstRow"),
                              rows = toInteger(args[2], "rows"), adapter = toAdapterId(args[3])](
                                 Model& model) { return model.readMerged(index, firstRow, rows, adapter); });
  }

  Napi::Value resetCache(const Napi::CallbackInfo& args) {
    return start(args.Env(), [use = toCacheUse(args[0]), slots = toInteger(args[1], "slots")](Model& model) {
      model.resetCache(use, slots);
    });
  }

  Napi::Value release(const Napi::CallbackInfo& args) {
    return start(args.Env(), [use = toCacheUse(args[0])](Model& model) { model.release(use); });
  }

  Napi::Value tune(const Napi::CallbackInfo& args) {
    return start(args.Env(),
                 [earlier = toString(args[0], "earlier")](Model& model) { return model.tune(earlier); });
  }

  Napi::Value encodeImage(const Napi::CallbackInfo& args) {
    const char* phase = toCacheUse(args[1]) == CacheUse::sampling ? "prefill" : scoringPhase(false);
    return start(args.Env(),
                 [patches = toPatches(args[0]), phase, profiler = shared_->profiler](Model& model) {
                   const PhaseTimer timer(profiler, phase);
                   return static_cast<double>(model.tower().encode(patches));
                 });
  }

  Napi::Value backwardImage(const Napi::CallbackInfo& args) {
    return start(args.Env(), [image = toInteger(args[0], "image"), patches = toPatches(args[1]),
                              profiler = shared_->profiler](Model& model) {
      const PhaseTimer timer(profiler, scoringPhase(true));
      model.tower().backward(image, patches);
    });
  }

  Napi::Value dropImage(const Napi::CallbackInfo& args) {
    return start(args.Env(),
                 [image = toInteger(args[0], "image")](Model& model) { model.tower().drop(image); });
  }

  Napi::Value sample(const Napi::CallbackInfo& args) {
    return start(args.Env(), [nodes = toNodes(args[0]), queries = toQueries(args[1]),
                              draws = toDraws(args[2]), topCount = toInteger(args[3], "topCount"),
                              adapter = toAdapterId(args[4]), profiler = shared_->profiler](Model& model) {
      const PhaseTimer timer(profiler, nodes, queries);
      return model.sample(nodes, queries, draws, topCount, adapter);
    });
  }

  Napi::Value score(const Napi::CallbackInfo& args) {
    return start(args.Env(), [nodes = toNodes(args[0]), queries = toQueries(args[1]),
                              targets = toTargets(args[2]), backward = toBoolean(args[3], "backward"),
                              adapter = toAdapterId(args[4]), profiler = shared_->profiler](Model& model) {
      const PhaseTimer timer(profiler, scoringPhase(backward), std::ssize(nodes.tokens));
      return model.score(nodes, queries, targets, backward, adapter);
    });
  }

  Napi::Value values(const Napi::CallbackInfo& args) {
    return start(args.Env(), [nodes = toNodes(args[0]), queries = toValueQueries(args[1]),
                              backward = toBoolean(args[2], "backward"), adapter = toAdapterId(args[3]),
                              profiler = shared_->profiler](Model& model) {
      const PhaseTimer timer(profiler, scoringPhase(backward), std::ssize(nodes.tokens));
      return model.values(nodes, queries, backward, adapter);
    });
  }

  Napi::Value step(const Napi::CallbackInfo& args) {
    return start(args.Env(), [settings = toOptimizerStep(args[0]), adapter = toAdapterId(args[1]),
                              profiler = shared_->profiler](Model& model) {
      const PhaseTimer timer(profiler, "optimizer");
      return model.step(settings, adapter);
    });
  }

  Napi::Value clearGradients(const Napi::CallbackInfo& args) {
    return start(args.Env(),
                 [adapter = toAdapterId(args[0])](Model& model) { model.clearGradients(adapter); });
  }

  Napi::Value takeProfile(const Napi::CallbackInfo& args) {
    idleModel();
    return toJs(args.Env(), shared_->profiler ? shared_->profiler->take() : Profile{});
  }

  void close(const Napi::CallbackInfo&) {
    if (shared_->model) idleModel();
    shared_->model.reset();
  }

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  exports["Model"] = NativeModel::define(env);
  exportHardware(env, exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(espalier, initialise)

}  // namespace espalier::addon
