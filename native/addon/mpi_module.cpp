// MPI as JavaScript sees it. packages/backends/src/ranks/mpi.ts has the types.
#include <cstring>
#include <optional>

#include "addon/world.h"
#include "mpi/group.h"
#include "mpi/mailbox.h"

namespace espalier::addon {

namespace {

/// A process can join one job, once.
struct Membership {
  int size = 0;
  Napi::ThreadSafeFunction listener;
  std::optional<mpi::Mailbox> mailbox;
};

Membership& membership() {
  static auto* const state = new Membership();
  return *state;
}

Napi::Value describeMpi(const Napi::CallbackInfo& args) {
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(version, &length);
  auto description = Napi::Object::New(args.Env());
  description["library"] = std::string(version);
  description["launcher"] = ESPALIER_MPIEXEC;
  return description;
}

Napi::Value join(const Napi::CallbackInfo& args) {
  Membership& member = membership();
  require(args[0].IsNumber() && args[1].IsFunction(), "join takes a number of seconds and a listener.");
  require(member.size == 0, "This process has joined its ranks already.");
  int threading = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading);
  MPI_Comm_size(MPI_COMM_WORLD, &member.size);
  require(threading == MPI_THREAD_MULTIPLE, "This MPI was built without MPI_THREAD_MULTIPLE.");
  MPI_Comm all;
  MPI_Comm_dup(MPI_COMM_WORLD, &all);
  const World world = std::make_shared<mpi::Group>(all);

  member.listener = Napi::ThreadSafeFunction::New(args.Env(), args[1].As<Napi::Function>(), "mailbox", 0, 1);
  member.mailbox.emplace(
      args[0].As<Napi::Number>().DoubleValue(), [&](int rank, mpi::Mailbox::Bytes message) {
        const auto bytes = std::make_shared<mpi::Mailbox::Bytes>(std::move(message));
        member.listener.NonBlockingCall([rank, bytes](Napi::Env env, Napi::Function listener) {
          listener.Call({Napi::Number::New(env, rank),
                         Napi::Buffer<std::byte>::Copy(env, bytes->data(), bytes->size())});
        });
      });
  auto joined = Napi::Object::New(args.Env());
  joined["rank"] = static_cast<double>(world->rank());
  joined["size"] = member.size;
  joined["world"] = wrapWorld(args.Env(), world);
  return joined;
}

void send(const Napi::CallbackInfo& args) {
  Membership& member = membership();
  require(member.mailbox.has_value(), "This process is not one of a job's ranks.");
  require(args[0].IsNumber() && args[1].IsBuffer(), "send takes a rank and a buffer.");
  const int rank = args[0].As<Napi::Number>().Int32Value();
  const auto bytes = args[1].As<Napi::Buffer<std::byte>>();
  require(rank >= 0 && rank < member.size, "There is no rank ", rank, ".");
  require(bytes.Length() > 0 && bytes.Length() <= INT32_MAX, "A message has 1 byte to 2 GiB.");
  member.mailbox->send(rank, {bytes.Data(), bytes.Data() + bytes.Length()});
}

void keepAlive(const Napi::CallbackInfo& args) {
  Membership& member = membership();
  if (!member.mailbox) return;
  args[0].ToBoolean() ? member.listener.Ref(args.Env()) : member.listener.Unref(args.Env());
}

void leave(const Napi::CallbackInfo&) {
  Membership& member = membership();
  if (!member.mailbox) return;
  member.mailbox.reset();
  member.listener.Abort();
  MPI_Finalize();
}

void abortJob(const Napi::CallbackInfo&) {
  MPI_Abort(MPI_COMM_WORLD, 1);
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  exports["describeMpi"] = Napi::Function::New<describeMpi>(env);
  exports["join"] = Napi::Function::New<join>(env);
  exports["send"] = Napi::Function::New<send>(env);
  exports["keepAlive"] = Napi::Function::New<keepAlive>(env);
  exports["leave"] = Napi::Function::New<leave>(env);
  exports["abort"] = Napi::Function::New<abortJob>(env);
  return exports;
}

}  // namespace

NODE_API_MODULE(espalier_mpi, initialise)

}  // namespace espalier::addon
