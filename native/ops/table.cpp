// The ops that a graph can name.
#include "ops/across_ranks.h"
#include "ops/activation.h"
#include "ops/add.h"
#include "ops/attention.h"
#include "ops/clamped_swiglu.h"
#include "ops/embed.h"
#include "ops/experts.h"
#include "ops/gelu.h"
#include "ops/image_attention.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/patches.h"
#include "ops/per_head.h"
#include "ops/place_images.h"
#include "ops/rope.h"
#include "ops/slice.h"

namespace espalier {

namespace {

template <class Kind>
std::unique_ptr<Op> make(const OpSetup& setup) {
  return std::make_unique<Kind>(setup);
}

}  // namespace

std::unique_ptr<Op> makeOp(const OpSetup& setup) {
  static const std::map<std::string, std::unique_ptr<Op> (*)(const OpSetup&)> table{
      {"add", make<ops::Add>},
      {"attention", make<ops::Attention>},
      {"clampedSwiglu", make<ops::ClampedSwiglu>},
      {"combine", make<ops::Combine>},
      {"embed", make<ops::Embed>},
      {"expertLinear", make<ops::ExpertLinear>},
      {"features", make<ops::Features>},
      {"gelu", make<ops::Gelu>},
      {"geluTanh", make<ops::Activation<ActivationFunction::geluTanh>>},
      {"headLinear", make<ops::HeadLinear>},
      {"imageAttention", make<ops::ImageAttention>},
      {"joinHeads", make<ops::JoinHeads>},
      {"linear", make<ops::Linear>},
      {"mergePatches", make<ops::MergePatches>},
      {"norm", make<ops::Norm>},
      {"patchPositions", make<ops::PatchPositions>},
      {"pixels", make<ops::Pixels>},
      {"placeImages", make<ops::PlaceImages>},
      {"rope", make<ops::Rope>},
      {"ropeAngles", make<ops::RopeAngles>},
      {"route", make<ops::Route>},
      {"silu", make<ops::Activation<ActivationFunction::silu>>},
      {"slice", make<ops::Slice>},
      {"sliceHeads", make<ops::SliceHeads>},
      {"sumRanks", make<ops::SumRanks>},
      {"toRanks", make<ops::ToRanks>},
  };
  const auto found = table.find(setup.spec.kind);
  require(found != table.end(), "the engine has no such op");
  return found->second(setup);
}

}  // namespace espalier
