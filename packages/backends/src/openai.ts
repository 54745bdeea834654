import {
  backend,
  type ConnectOptions,
  type HostedBackend,
  HostedClient,
  HostedError,
  type HostedModel,
  type HostedRequest,
} from "../../core/src/index.js";

/** Few enough episodes at once for a new account's rate limit. */
const RUNNING_EPISODES = 16;

/** Any model behind an OpenAI-compatible API, for evaluation. */
@backend("openai", { description: "A hosted model behind an OpenAI-compatible API, for eval only" })
export class OpenAiBackend implements HostedBackend {
  readonly server = HostedClient.server;

  status() {
    return { usable: true, detail: "a hosted model at --base-url, for eval only" };
  }

  connect(model: string, { baseUrl, apiKey }: ConnectOptions): HostedModel {
    // The number of episodes is the limit, so that --max-running-prompts can raise it.
    const client = new HostedClient({ model, baseUrl, apiKey, concurrency: Infinity });
    // Some servers ignore the newer name of the token limit, and OpenAI's reasoning models refuse the older.
    let wantsNewerName = false;
    const renamed = ({ max_tokens, ...rest }: HostedRequest) => ({
      max_completion_tokens: max_tokens,
      ...rest,
    });
    return {
      maxRunningRequests: RUNNING_EPISODES,
      async complete(request, signal) {
        if (wantsNewerName) return client.complete(renamed(request), signal);
        try {
          return await client.complete(request, signal);
        } catch (error) {
          const isRefusal = error instanceof HostedError && error.kind === "request";
          if (!isRefusal || !request.max_tokens || !error.message.includes("max_completion_tokens"))
            throw error;
          wantsNewerName = true;
          return client.complete(renamed(request), signal);
        }
      },
    };
  }
}
