#include "stream.h"

#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "arena.h"

struct CUgraph_st {
  std::vector<emulator::Work> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  struct Capture {
    std::thread::id thread;
    CUgraph_st graph;
    bool spoiled;
  };

  std::vector<emulator::Work> queue;
  std::optional<Capture> capture;
  int device = emulator::currentDevice();
};

namespace emulator {

namespace {

using Streams = Handles<CUstream_st>;
using Graphs = Handles<CUgraph_st>;
using Executables = Handles<CUgraphExec_st>;

}  // namespace

void enqueue(cudaStream_t stream, Work work) {
  auto& capture = Streams::get(stream)->capture;
  require(stream->device == currentDevice(), "The stream is not of this thread's current device.",
          cudaErrorInvalidResourceHandle);
  if (!capture) return stream->queue.push_back(std::move(work));
  require(!capture->spoiled, "", cudaErrorStreamCaptureInvalidated);
  capture->graph.nodes.push_back(std::move(work));
}

void drain(cudaStream_t stream) {
  const std::vector<Work> queue = std::exchange(Streams::get(stream)->queue, {});
  if (queue.empty()) return;
  const DeviceAccess access;
  try {
    for (const Work& work : queue) work();
    checkMargins();
  } catch (const Failure& failure) {
    breakContext(failure.status);
    throw;
  }
}

void forbidCapture(cudaStream_t stream, const char* call) {
  auto& capture = Streams::get(stream)->capture;
  if (!capture) return;
  capture->spoiled = true;
  throw Failure{cudaErrorStreamCaptureUnsupported, std::string(call) + " was called during a capture."};
}

void forbidCaptureOnThread(const char* call) {
  for (const auto& [handle, stream] : Streams::all()) {
    if (stream->capture && stream->capture->thread == std::this_thread::get_id())
      forbidCapture(stream.get(), call);
  }
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return call([&] {
    require(flags == cudaStreamNonBlocking, "Only non-blocking streams are emulated.", cudaErrorNotSupported);
    *stream = Streams::create();
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call([&] {
    drain(stream);
    Streams::destroy(stream);
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&] {
    forbidCapture(stream, "cudaStreamSynchronize");
    forbidCaptureOnThread("cudaStreamSynchronize");
    tally().synchronizations++;
    drain(stream);
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return call([&] {
    require(!Streams::get(stream)->capture, "The stream is being captured already.", cudaErrorIllegalState);
    stream->capture = {std::this_thread::get_id(), {}, false};
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call([&] {
    *graph = nullptr;
    require(Streams::get(stream)->capture.has_value(), "The stream is not being captured.",
            cudaErrorIllegalState);
    require(stream->capture->thread == std::this_thread::get_id(), "", cudaErrorStreamCaptureWrongThread);
    CUstream_st::Capture capture = std::move(*stream->capture);
    stream->capture.reset();
    require(!capture.spoiled, "", cudaErrorStreamCaptureInvalidated);
    *graph = Graphs::create(std::move(capture.graph));
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return call([&] {
    require(flags == 0, "No flag of a graph is emulated.", cudaErrorNotSupported);
    *executable = Executables::create({*Graphs::get(graph)});
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call([&] {
    forbidCapture(stream, "cudaGraphLaunch");
    // A launch that is queued outlives its handle.
    enqueue(stream, [graph = Executables::get(executable)] {
      for (const Work& node : graph->nodes) node();
    });
    tally().graphLaunches++;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call([&] { Graphs::destroy(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return call([&] { Executables::destroy(executable); });
}
