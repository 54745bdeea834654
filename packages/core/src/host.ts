// What the CLI and the dashboard need from core beyond index.ts. None of it is public.
export { errorCode } from "./atomic-file.js";
export { ChatTokenizer } from "./chat/tokenizer.js";
export { type Bytes, textOf, Vocabulary } from "./chat/vocabulary.js";
export { checkModel, type Mode, type SupportedModel } from "./commands/check-model.js";
export { type DataConfig, type DataSample, dataOptionGroups, sampleData } from "./commands/data.js";
export { type DryRun, dryRun, type TriedEpisode, type TriedRow } from "./commands/dry-run.js";
export type { HostHooks } from "./commands/hooks.js";
export { loadPluginFiles, type PluginPaths } from "./commands/plugin-files.js";
export { type LoginConfig, login } from "./credentials/login.js";
export { loginOptions, logoutOptions } from "./credentials/options.js";
export {
  type LogoutConfig,
  logout,
  type ProfileListing,
  type ProfileSummary,
  switchProfile,
} from "./credentials/profiles.js";
export { isHubDataset } from "./data/source.js";
export { utf16Decoder } from "./data/text.js";
export { groupBy } from "./group-by.js";
export { digestOf, IMAGE_LIMITS } from "./images/file.js";
export { type ImageHeader, readHeader } from "./images/header.js";
export { isJsonObject } from "./json-text.js";
export {
  manageVersions,
  type VersionListing,
  type VersionsConfig,
  versionsOptions,
} from "./learning/versions/manage.js";
export { needsOf } from "./loss/declared.js";
export { scoresOf } from "./metrics/episode-measures.js";
export { Means, meanOrNull } from "./metrics/means.js";
export { FolderFiles } from "./model/folder.js";
export { checkedModelOptions, checkOptions } from "./options/check-groups.js";
export {
  episodeFlags,
  evalOptionGroups,
  evalOptions,
  type OptionGroups,
  pluginPathOptions,
  serveOptionGroups,
  trainFlags,
  trainOptionGroups,
  trainOptions,
} from "./options/commands.js";
export {
  choice,
  count,
  flagsOf,
  infoOf,
  nonNegative,
  type OptionShape,
  option,
  text,
  texts,
  toggle,
} from "./options/define.js";
export { append, describeOptions, type OptionDescription, readNumber } from "./options/describe.js";
export { evalFolderName } from "./options/eval-sets.js";
export { fromTrafficOptions } from "./options/from-traffic-groups.js";
export { RUNS_FOLDER } from "./options/output-groups.js";
export { demandOf, OptionError, type OptionsInput, parseOptions } from "./options/parse.js";
export { keyOfFlag, RepeatedFlag } from "./options/plugin-flags.js";
export { trafficOptions } from "./options/record-groups.js";
export { idleWithAgent, idleWithRows, idleWithTraffic } from "./planning/idle-options.js";
export { nearest } from "./problems/nearest.js";
export { describeProblem } from "./problems/problems.js";
export { DEFAULT_ROLE } from "./proxy/model-names.js";
export { isMarked, itemsOf, metaOf } from "./registry/meta.js";
export { hasValue } from "./registry/selection.js";
export { optionsOfPlugins } from "./registry/settable.js";
export { exportOptions } from "./run/export/options.js";
export { LOG_FILE, RECORD_FILE, TOKENIZER_FOLDER } from "./run/layout.js";
export { IMAGES_FOLDER } from "./run/logged-images.js";
export { METRICS_FILE, stepName, stepsIn } from "./run/logs.js";
export { type LoggedMetrics, lastMetrics } from "./run/metrics-file.js";
export { readRun } from "./run/reader.js";
export { type RunRecord, readRunRecord } from "./run/record.js";
export { hideRemembered } from "./run/secrets.js";
export { PACE_STEPS, paceOf } from "./run/status.js";
export { stopOptions } from "./run/stop.js";
export { sandboxStatus } from "./sandbox/choose.js";
export { manageTraffic, type TrafficConfig } from "./traffic/manage.js";
