import { parentPort } from "node:worker_threads";

parentPort?.on("message", (question: string) => {
  const hoard: number[][] = [];
  while (question === "hog") hoard.push(new Array(10_000).fill(0.5));
  if (question === "throw") throw new Error("A bug");
  parentPort?.postMessage(question);
});
parentPort?.postMessage("ready");
