export { writeAtomically } from "./atomic-file.js";
export type { CriticStats } from "./batch/critic.js";
export type { KlEstimator } from "./batch/kl.js";
export type { LossSource } from "./batch/objective.js";
export type { LossStats, TrainStats } from "./batch/stats.js";
export type * from "./batch/train-sequence.js";
export { BoundedCache } from "./bounded-cache.js";
export type { EncodedConversation } from "./chat/conversation.js";
export { unfinishedMarkerLength } from "./chat/text-stream.js";
export type { ChatTokenizer } from "./chat/tokenizer.js";
export { type CheckResult, checkTraining } from "./commands/check.js";
export { evaluate } from "./commands/evaluate.js";
export type { Hooks, ProgressEvent } from "./commands/hooks.js";
export { type ModelServer, serve } from "./commands/serve.js";
export { type TrainResult, train } from "./commands/train.js";
export { LimitedWorker } from "./concurrency/limited-worker.js";
export { unlessAborted, withAnySignal } from "./concurrency/signals.js";
export { Slots } from "./concurrency/slots.js";
export type * from "./contracts/backend.js";
export type * from "./contracts/chat.js";
export type * from "./contracts/chat-format.js";
export type * from "./contracts/environment.js";
export type * from "./contracts/images.js";
export type * from "./contracts/logger.js";
export type * from "./contracts/model.js";
export type * from "./contracts/plugins.js";
export type * from "./contracts/profile.js";
export type * from "./contracts/sandbox.js";
export type * from "./contracts/tools.js";
export type { TaskList } from "./data/task-list.js";
export { describeTask, type LoadTasksOptions, loadTasks, messagesIn } from "./data/tasks.js";
export type { EpisodeGroup, EpisodeResult, RecordedTurn, RunEpisodesOptions } from "./episodes/index.js";
export { InputError, messageOf, RemoteError, SetupError, UnsupportedError } from "./errors.js";
export type { EvalMetrics } from "./evals/metrics.js";
export type { EvalResult } from "./evals/summary.js";
export { httpDispatcher } from "./http-dispatcher.js";
export type { SequenceImage } from "./images/sequence-image.js";
export { outlineJson, parseJsonObject } from "./json-text.js";
export type * from "./loss/algorithm.js";
export * from "./loss/policy-gradient.js";
export { type Recombination, recombine } from "./loss/recombine.js";
export {
  type Average,
  averageLoss,
  type Loss,
  type Need,
  type TokenBatch,
  type ValueBatch,
  type ValueLoss,
} from "./loss/token-batch.js";
export * from "./loss/vec.js";
export type { StepMetrics } from "./metrics/step-report.js";
export * from "./model/graph.js";
export { newAdapter } from "./model/lora/adapter.js";
export { openModel } from "./model/open.js";
export { writeAdapterFolder, writeModelFolder } from "./model/save.js";
export { TowerBuilder } from "./model/tower.js";
export { requireClassifier, withValueHead } from "./model/value-head.js";
export { openWeightFiles } from "./model/weights/files.js";
export {
  SafetensorsFile,
  type TensorInfo,
  type TensorToWrite,
  writeSafetensors,
} from "./model/weights/safetensors.js";
export type {
  AlgorithmConfig,
  EvalConfig,
  PluginConfig,
  ServeConfig,
  TrainConfig,
} from "./options/commands.js";
export { type Problem, ProblemsError } from "./problems/problems.js";
export type { Profile, ProfileEntry } from "./profile/profiler.js";
export { HostedClient, type HostedClientOptions } from "./proxy/hosted/client.js";
export { HostedError } from "./proxy/hosted/error.js";
export { dispatcherFor, retryAfterSeconds } from "./proxy/hosted/http.js";
export * from "./random.js";
export * from "./registry/index.js";
export { type ExportConfig, type ExportResult, exportRun } from "./run/export/export.js";
export { listRuns, type RunSummary } from "./run/reader.js";
export type { BestCheckpoint } from "./run/record.js";
export { isSecretName } from "./run/secrets.js";
export { type RunStatus, runStatus } from "./run/status.js";
export { type StopConfig, type StopResult, stopRun } from "./run/stop.js";
export type {
  AnnotateOptions,
  Cancellable,
  CriticStepOptions,
  TrainStepOptions,
} from "./training/call-options.js";
export type { Classifier } from "./training/classifier.js";
export { type Launch, launchOf } from "./training/launch.js";
export type { TrainerOptions } from "./training/options.js";
export type { Prompt, Rollout, RolloutSequence } from "./training/rollout-batch.js";
export type { RolloutSession } from "./training/rollout-session.js";
export type { RolloutOptions } from "./training/sampler.js";
export type { SaveOptions } from "./training/saving.js";
export type { TrainerSetup } from "./training/setup.js";
export { Trainer } from "./training/trainer.js";
