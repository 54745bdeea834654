import { type Episode, reward, type ToolContext, tool } from "espalier-rl";
import { z } from "zod";

const parameters = z.object({ minutes: z.int().min(1).max(600) });

/** The time of day differs with each task and step, so only the tool knows when the timer rings. */
@tool("set_timer", { description: "Starts a kitchen timer", parameters })
export class SetTimer {
  call({ minutes }: z.output<typeof parameters>, ctx: ToolContext): string {
    const end = 600 + Math.floor(ctx.random() * 200) + minutes;
    return `It rings at ${Math.floor(end / 60)}:${String(end % 60).padStart(2, "0")}.`;
  }
}

/** One timer was set, for as long as the cook asked. */
@reward("right-timer", { weight: 0.5 })
export class RightTimer {
  score({ toolUses, task }: Episode<{ minutes: number }>): number {
    return toolUses.length === 1 && toolUses[0].arguments?.minutes === task.metadata.minutes ? 1 : 0;
  }
}

/** The reply gives the tool's time, and no other. */
@reward("told-time", { weight: 0.5 })
export class ToldTime {
  score({ toolUses, text }: Episode): number {
    const timesIn = (words = "") => words.match(/\d+:\d\d/g)?.join();
    const rings = timesIn(toolUses[0]?.result);
    return rings !== undefined && timesIn(text) === rings ? 1 : 0;
  }
}
