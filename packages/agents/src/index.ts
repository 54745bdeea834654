import "./calculator/tool.js";
import "./command/agent.js";
import "./loops/environment.js";
import "./mcp/source.js";
import "./sandbox/bubblewrap/provider.js";
import "./sandbox/code-tools.js";
import "./sandbox/docker/provider.js";
import "./search/folder/tool.js";
import "./search/wikipedia/tool.js";

export { ChatAgent } from "./loops/chat.js";
