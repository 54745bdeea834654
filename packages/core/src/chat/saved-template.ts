import type { ModelFiles } from "../contracts/model.js";
import { readChatTemplate } from "./files/tokenizer-files.js";
import { ChatTokenizer } from "./tokenizer.js";

const templates = new WeakMap<ModelFiles, string | undefined>();

/**
 * What a saved model's `chat_template.jinja` must hold for other servers to give it the prompts that it was
 * trained on. Undefined if the model's own template does that already, or it has no tokenizer.
 */
export async function templateToSave(files: ModelFiles): Promise<string | undefined> {
  if (!templates.has(files)) {
    const { chatTemplate, hasText } = await ChatTokenizer.load(files);
    const differs = hasText && chatTemplate !== (await readChatTemplate(files));
    templates.set(files, differs ? chatTemplate : undefined);
  }
  return templates.get(files);
}
