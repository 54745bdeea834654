/** A fault in what the user gave: a flag, a file, a row or a plugin. The CLI exits with status 2 on one. */
export class InputError extends Error {
  override readonly name: string = "InputError";
}

/** What an episode needs could not be set up. It fails the episode, and is never held against the model. */
export class SetupError extends Error {
  override readonly name: string = "SetupError";
}

/** A backend was asked for something that it declares it cannot do. */
export class UnsupportedError extends InputError {}

/** A backend that runs elsewhere did not do its part. An episode fails, whatever its agent makes of that. */
export class RemoteError extends SetupError {
  override readonly name: string = "RemoteError";
}

/** The message of anything that was thrown. */
export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

/** Where a warning goes if the caller has no `onWarning`. */
export function emitWarning(text: string): void {
  process.emitWarning(text, "EspalierWarning");
}
