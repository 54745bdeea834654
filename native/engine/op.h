#pragma once

#include <limits>

#include "engine/adapter.h"
#include "engine/images.h"
#include "engine/kv_cache.h"

namespace espalier {

struct OpTraits;

/// What an op's shape rule sees.
struct OpSetup {
  Device& device;
  const OpSpec& spec;
  std::vector<int64_t> inputWidths;
  std::vector<const Parameter*> weights;
  std::vector<const OpTraits*> inputTraits{};
  /// What the model's weights, keys and values are stored as.
  Dtype dtype = Dtype::float32;
  ImageSetup images{};
  /// It is null in a vision tower, which every rank runs whole.
  Ranks* ranks = nullptr;

  /// Throws unless the numbers of inputs and weights are within these bounds.
  void expect(size_t minInputs, size_t maxInputs, size_t minWeights, size_t maxWeights) const;
  /// Throws unless weight `index` is a vector of this length.
  void expectVector(size_t index, int64_t length) const;
  const std::vector<double>& numbers(const std::string& attribute) const;
  double number(const std::string& attribute) const;
  /// An attribute that is a whole number, and not negative.
  int64_t count(const std::string& attribute) const;
};

/// What an op sees while it runs. An input or weight that the op was not given is an absent matrix.
class OpContext {
 public:
  virtual Device& device() const = 0;
  virtual DevicePointer<int32_t> tokens() const = 0;
  virtual DevicePointer<int32_t> positions() const = 0;
  /// `kRopeAxes` for each row, if the op has `readsCoordinates`.
  virtual DevicePointer<int32_t> coordinates() const = 0;
  virtual const ImageInputs& images() const = 0;
  virtual const AttentionPlan* plan() const = 0;
  virtual const KvStore& store() const = 0;

  virtual Matrix input(size_t index) const = 0;
  virtual Matrix output() const = 0;
  virtual PackedWeight packedWeight(size_t index) const = 0;
  virtual Matrix vectorWeight(size_t index) const = 0;
  /// The pass's adapter's layer on the op's first weight, or null.
  virtual const LoraLayer* lora() const = 0;

  virtual Matrix outputGradient() const = 0;
  /// The first call for a value overwrites its gradient and later ones add, so write them in the order asked.
  virtual Output inputGradient(size_t index) = 0;
  /// It is absent for a frozen weight.
  virtual Matrix weightGradient(size_t index) = 0;

 protected:
  ~OpContext() = default;
};

/// What the engine must know to plan and check a pass.
struct OpTraits {
  int64_t width = 0;
  /// Bit `i` is set if `backward` reads input `i`.
  unsigned savedInputs = 0;
  /// The same, for inputs that it reads only if the op has weights that are being trained.
  unsigned savedToTrain = 0;
  /// `backward` accepts an absent gradient for an input that needs none. Other ops get one to throw away.
  bool skipsGradients = false;
  /// The op multiplies by its first weight, which may therefore be quantized or have an adapter.
  bool isLinear = false;
  /// Running `forward` again for the backward pass costs little more than reading a stored output would.
  bool isCheap = false;
  /// `backward` reads the op's own output.
  bool savesOutput = false;
  /// Rounding the output would do harm, as in the residual stream, to which every layer adds.
  bool needsFloat32 = false;
  /// Bit `i` is set if rounding input `i` would do harm. The op that gives it then gives float32.
  unsigned float32Inputs = 0;
  /// For an op that `isLinear`, how many matrices its weight is a stack of.
  int64_t stacked = 1;
  /// If the output is routes, the number of experts that they choose among.
  int64_t routesAmong = 0;
  KvShape state{};
  /// Its attention's sliding window, or 0.
  int32_t window = 0;
  /// Tokens and positions must be below these.
  int64_t tokenLimit = std::numeric_limits<int64_t>::max();
  int64_t positionLimit = std::numeric_limits<int64_t>::max();
  bool readsCoordinates = false;
  /// It reads a vision tower's results, so it runs backward if the tower is trained.
  bool readsFeatures = false;
  /// It has no inputs, and yet needs no tokens, so a vision tower may have it.
  bool startsFromPatches = false;
  /// Its input has a row for each patch, and its output one for each token.
  bool mergesPatches = false;
  /// It ends a graph, and its inputs are results that nothing else reads.
  bool gathersResults = false;
};

/// One op of a graph. Its constructor is its shape rule: it checks an `OpSetup` and fills in `traits`.
class Op {
 public:
  virtual ~Op() = default;
  /// It may run again before `backward`, and must then give the same output and leave the same state.
  virtual void forward(const OpContext& context) const = 0;
  virtual void backward(OpContext& context) const = 0;
  /// The working memory that it needs for this many rows. Only a vision tower gives its ops any.
  virtual int64_t scratchFloats(int64_t /*rows*/) const { return 0; }

  OpTraits traits;
  /// What the output and its gradient are stored as. The executor sets it.
  Dtype dtype = Dtype::float32;
  /// It is 1, except for a vision tower's patches, of which each token has several. The executor sets it.
  int64_t rowsPerNode = 1;
};

/// Builds the op that `setup.spec.kind` names. native/ops defines this.
std::unique_ptr<Op> makeOp(const OpSetup& setup);

}  // namespace espalier
