import { randomUUID } from "node:crypto";
import { type CompletionRecord, usageOf } from "../proxy/record.js";
import { ResponseHistory } from "../proxy/responses/history.js";
import { type Asked, Endpoint, type SessionOptions, type Ticket } from "../proxy/session.js";
import { randomKey } from "../random.js";
import type { Call } from "./call.js";
import type { Lease, ServerExtension } from "./contracts.js";
import type { Share } from "./queue.js";

const NO_HISTORY = new ResponseHistory(false);

/** What one request to `serve` has been given, by the time that its body is read. */
interface Admission {
  readonly call: Call;
  readonly lease: Lease;
  readonly place: Share;
  readonly idPrefix: string;
  readonly episodeId?: string;
  readonly extensions: readonly ServerExtension[];
  onFirstToken(): void;
}

/** The endpoint of one request to `serve`. A request without a seed gets a fresh one. */
export class PublicEndpoint extends Endpoint {
  readonly history = NO_HISTORY;
  override readonly lease: Omit<Lease, "release">;

  constructor(
    { sampling, limits }: Pick<SessionOptions, "sampling" | "limits">,
    private readonly admission: Admission,
  ) {
    super({ sampling, limits, training: false });
    this.lease = admission.lease;
  }

  admit(promptDigest: string, { parameters }: Asked): Ticket {
    const { call, place, idPrefix, onFirstToken } = this.admission;
    place.grow(parameters.n ?? 1);
    const unique = randomUUID().replaceAll("-", "");
    const id = idPrefix + unique;
    call.responseId = id;
    return {
      responseId: `chatcmpl-${unique}`,
      key: randomKey(promptDigest, parameters.seed ?? unique),
      onTokens: () => {
        if (call.firstTokenSeconds !== undefined) return;
        call.firstTokenSeconds = call.seconds;
        onFirstToken();
      },
      beforeEnd: (choices) => this.announce(id, choices),
      settle: () => {},
    };
  }

  private async announce(id: string, choices: readonly CompletionRecord[]): Promise<void> {
    const { call, episodeId, extensions } = this.admission;
    const usage = usageOf(choices);
    call.promptTokens = usage.prompt_tokens;
    call.completionTokens = usage.completion_tokens;
    for (const extension of extensions) {
      await extension.onResponse?.({ id, episodeId, lease: this.lease, choices });
    }
  }
}
