import { z } from "zod";
import { type Tool, tool } from "../../../core/src/index.js";
import { calculate } from "./expression.js";

/** Arithmetic, which is exact for whole numbers, decimals and fractions. */
@tool("calculator", {
  description: "Works out an arithmetic expression, such as (2 + 3.5) * 4^2 / sqrt(9).",
  parameters: z.object({ expression: z.string() }),
})
export class Calculator implements Tool<{ expression: string }> {
  call({ expression }: { expression: string }): string {
    return calculate(expression);
  }
}
