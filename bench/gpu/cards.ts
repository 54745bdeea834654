/** A card's datasheet figures. The peak is for dense BF16 products with float32 sums. */
export interface CardLimits {
  readonly peakTflops?: number;
  readonly gigabytesPerSecond?: number;
}

/** The first pattern that matches the driver's name for the card counts. */
const CARDS: readonly (readonly [RegExp, peakTflops: number, gigabytesPerSecond: number])[] = [
  [/\bH100 PCIe\b/, 756, 2000],
  [/\bH100 NVL\b/, 835, 3900],
  [/\bH100 80GB HBM3\b/, 989, 3350],
  [/\bH200 NVL\b/, 835, 4800],
  [/\bH200\b/, 989, 4800],
  [/\bA100-SXM4-80GB\b/, 312, 2039],
  [/\bA100 80GB PCIe\b/, 312, 1935],
  [/\bA100-(SXM4|PCIE)-40GB\b/, 312, 1555],
  [/\bL40S\b/, 362, 864],
];

/** The limits of the card that `description` names, unless `given` has them. A slice of a card has none. */
export function limitsOf(description: string, given: CardLimits = {}): CardLimits {
  const card = /\bMIG\b/.test(description) ? undefined : CARDS.find(([name]) => name.test(description));
  return {
    peakTflops: given.peakTflops ?? card?.[1],
    gigabytesPerSecond: given.gigabytesPerSecond ?? card?.[2],
  };
}

/** The memory that a backend's description of a card gives. Without a figure, anything is taken to fit. */
export function gibibytesOf(description: string): number {
  return Number(/([\d.]+) GiB/.exec(description)?.[1] ?? Number.POSITIVE_INFINITY);
}

/** How many GPUs a process may use, from `nvidia-smi --list-gpus` and `CUDA_VISIBLE_DEVICES`. */
export function gpuCount(listed: string, visible?: string): number {
  return (visible === undefined ? listed.match(/^GPU \d+:/gm) : visible.match(/[^,]+/g))?.length ?? 0;
}
