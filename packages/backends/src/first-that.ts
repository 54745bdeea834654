/** The first whole number from `least` for which `test` holds, or else `most`. It must hold from then on. */
export function firstThat(least: number, most: number, test: (value: number) => boolean): number {
  let [low, high] = [least, most];
  while (low < high) {
    const middle = low + Math.floor((high - low) / 2);
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
