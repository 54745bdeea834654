/** A call's text, and what came after the marker that ended it. */
interface EndedCall {
  readonly body: string;
  readonly rest: string;
}

/**
 * Gathers one call after another, each up to the marker that ends it. A marker inside a JSON string is only
 * quoted. Each character is read once, however long the call grows.
 */
export class CallText {
  private searched = "";
  private tail = "";
  private inString = false;
  private heedsQuotes = true;

  constructor(private readonly marker: string) {}

  /** Takes more of the call, and gives it back once it has ended. */
  push(more: string): EndedCall | undefined {
    const { marker } = this;
    const text = this.tail + more;
    let at = 0;
    for (; at + marker.length <= text.length; at++) {
      if (text[at] === '"') this.inString = this.heedsQuotes && !this.inString;
      else if (this.inString && text[at] === "\\") at++;
      else if (!this.inString && text.startsWith(marker, at)) {
        this.tail = text.slice(0, at);
        return { body: this.take(), rest: text.slice(at + marker.length) };
      }
    }
    this.searched += text.slice(0, at);
    this.tail = text.slice(at);
    return undefined;
  }

  /** For a reply that has ended inside a call: an unbalanced quote may have hidden its marker. */
  endAtAnyMarker(): EndedCall | undefined {
    this.heedsQuotes = false;
    return this.push(this.take());
  }

  /** All of a call that has no marker. */
  take(): string {
    const text = this.searched + this.tail;
    this.searched = "";
    this.tail = "";
    this.inString = false;
    return text;
  }
}
