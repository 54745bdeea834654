import fc from "fast-check";
import { expect, it } from "vitest";
import { TextStream, unfinishedMarkerLength } from "../../../packages/core/src/chat/text-stream.js";

const text = (minLength: number) => fc.string({ unit: fc.constantFrom("a", "b"), minLength, maxLength: 6 });

it("gives out what a search of the whole text would, with stop strings that overlap", () => {
  const property = fc.property(fc.array(text(3), { maxLength: 3 }), fc.array(text(0)), (stops, pieces) => {
    const stream = new TextStream(stops, false);
    let [whole, given] = ["", ""];
    for (const piece of pieces) {
      whole += piece;
      given += stream.push(piece);
      const found = stops.map((stop) => whole.indexOf(stop)).filter((index) => index >= 0);
      expect(stream.stopped).toBe(found.length > 0);
      if (stream.stopped) {
        expect(given + stream.finish(false)).toBe(whole.slice(0, Math.min(...found)));
        return;
      }
      expect(given.length).toBe(
        whole.length - Math.max(0, ...stops.map((stop) => unfinishedMarkerLength(whole, stop))),
      );
    }
    expect(given + stream.finish(false)).toBe(whole);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
