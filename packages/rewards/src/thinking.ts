/** A reply without its `<think>` blocks, or undefined if one is never closed. */
export function outsideThinking(reply: string): string | undefined {
  let outside = "";
  let thinking = false;
  for (const part of reply.split(/(<\/?think>)/)) {
    if (part === "<think>") thinking = true;
    // Some templates open the block in the prompt, so that the reply only closes it.
    else if (part === "</think>") [outside, thinking] = [thinking ? `${outside}\n` : "", false];
    else if (!thinking) outside += part;
  }
  return thinking ? undefined : outside;
}
