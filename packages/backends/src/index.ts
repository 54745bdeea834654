import "./cpu.js";
import "./cuda.js";
import "./openai.js";
import "./tinker/backend.js";
