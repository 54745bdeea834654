import { count, option, positive, text, texts } from "./define.js";
import { append } from "./describe.js";

/** How long a new store keeps traffic, and how much. */
export const DEFAULT_RETENTION = { maxDays: 30, maxGb: 10 };

/** An episode is read and trained on whole, so one whose id a client never changes would fill the memory. */
export const MOST_EPISODE_RESPONSES = 1024;

/** Where `serve` keeps its responses and their feedback, and for how long. */
export const recordOptions = {
  record: option(text().optional(), {
    value: "DIR",
    help: "Store each response in this folder, and take rewards at /v1/feedback",
    unset: "nothing is stored",
  }),
  recordMaxDays: option(positive.optional(), {
    value: "DAYS",
    help: "Remove recorded traffic that is older than this",
    unset: `as the folder was last given, or ${DEFAULT_RETENTION.maxDays}`,
  }),
  recordMaxGb: option(positive.optional(), {
    value: "GB",
    help: "Remove the oldest recorded traffic to stay within this size",
    unset: `as the folder was last given, or ${DEFAULT_RETENTION.maxGb}`,
  }),
  recordMaxResponses: option(count().optional(), {
    value: "N",
    help: "The most responses that one episode may hold",
    unset: String(MOST_EPISODE_RESPONSES),
  }),
};

/** The flags of `espalier traffic`. */
export const trafficOptions = {
  show: option(text().optional(), {
    value: "ID",
    help: "Print the episode that has this id, or that has a response with it",
  }),
  export: option(text().optional(), {
    value: "FILE",
    help: "Write every episode to a new JSON Lines file",
  }),
  delete: option(texts(), {
    value: "ID",
    help: "Erase the episode that has this id, or that has a response with it",
    repeat: append,
  }),
};
