/** Given the places in a path that a glob has reached, in order, gives those that its next token leads to. */
type Step = (path: string, places: readonly number[]) => number[];

const TOKEN = /\*\*\/?|\[!?[\w .-]+\]|./gs;

/** The test for paths that match a card's glob. A regular expression could backtrack for ever on its stars. */
export function globMatcher(glob: string): (path: string) => boolean {
  const steps = (glob.match(TOKEN) ?? []).map(stepOf);
  return (path) => {
    let places = [0];
    for (const step of steps) {
      places = step(path, places);
      if (places.length === 0) return false;
    }
    return places.includes(path.length);
  };
}

function stepOf(token: string): Step {
  if (token.startsWith("*")) return starStep(token);
  const fits = token === "?" ? (char: string) => char !== "/" : characterTest(token);
  return (path, places) => places.filter((at) => at < path.length && fits(path[at])).map((at) => at + 1);
}

/** One star stays within a name, and two cross folders. Two and a slash take only whole folders, or none. */
function starStep(token: string): Step {
  return (path, places) => {
    const starts = new Set(places);
    const ends: number[] = [];
    for (let at = places[0], isOpen = false; at <= path.length; at++) {
      const followsSlash = path[at - 1] === "/";
      isOpen = starts.has(at) || (isOpen && !(token === "*" && followsSlash));
      if (starts.has(at) || (isOpen && (token !== "**/" || followsSlash))) ends.push(at);
    }
    return ends;
  };
}

/** For one character, or a class such as `[!0-9x]`. */
function characterTest(token: string): (char: string) => boolean {
  if (token.length === 1) return (char) => char === token;
  const isNegated = token[1] === "!";
  const ranges = [...token.slice(isNegated ? 2 : 1, -1).matchAll(/(.)(?:-(.))?/g)];
  return (char) => ranges.some(([, low, high = low]) => low <= char && char <= high) !== isNegated;
}
