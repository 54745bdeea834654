// What a fragment in the docs may use without declaring it. A sample that has imports must stand alone.
import type { AgentContext, Episode, GraphBuilder, Message, Trainer, TrainSequence } from "espalier-rl";
import type OpenAI from "openai";

export declare const trainer: Trainer;
export declare const batch: TrainSequence[];
export declare const prompt: string;
export declare const advantage: number;
export declare const score: (text: string) => number;
export declare const modelPath: string;
export declare const teacherCkpt: string;
export declare const config: import("espalier-rl").TrainConfig;

export declare const ctx: AgentContext;
export declare const client: OpenAI;
export declare const messages: Message[];
export declare const tools: OpenAI.ChatCompletionTool[];
export declare const episode: Episode;

export declare const graph: GraphBuilder;
export declare const experts: number;
export declare const inner: number;
export declare const width: number;
