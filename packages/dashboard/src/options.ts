import { append, count, option, text, texts } from "../../core/src/host.js";

/** The first port that is tried without `--port`. */
export const DEFAULT_PORT = 8300;

/** The flags of `espalier ui`. */
export const dashboardOptions = {
  port: option(count(0).max(65535, { error: "must be 65535 or less" }).optional(), {
    value: "N",
    help: "The port; 0 takes a free one",
    unset: `the first free one from ${DEFAULT_PORT}`,
  }),
  host: option(text().default("127.0.0.1"), {
    value: "HOST",
    help: "The address to listen on. Whoever can reach it can read the runs",
  }),
  allowHost: option(texts(), {
    value: "NAME",
    help: "A name by which browsers may reach the page, beside localhost, such as a proxy's",
    repeat: append,
  }),
};
