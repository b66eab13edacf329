// As much of four model APIs as a client needs to be told to call a tool, and to report its result.

export type Json = Record<string, unknown>;

export interface ToolName {
  name: string;
  namespace?: string;
}

export interface Call extends ToolName {
  id: string;
  args: object;
}

export interface Api {
  path: RegExp;
  tools(request: Json): ToolName[];
  /** The text of each tool result so far. */
  results(request: Json): string[];
  /** Each image so far, in base64. */
  images(request: Json): string[];
  /** The events of an answer that makes this call, or else ends the turn. */
  answer(call?: Call): Json[];
}

export const LAST_WORDS = "All done.";

/** Every object within `value`, at any depth, that has this field, and this value there if one is given. */
function having(value: unknown, field: string, wanted?: string): Json[] {
  if (typeof value !== "object" || value === null) return [];
  const inner = Object.values(value).flatMap((part) => having(part, field, wanted));
  const fits = field in value && (wanted === undefined || (value as Json)[field] === wanted);
  return fits ? [value as Json, ...inner] : inner;
}

const listed = (value: unknown) => (value ?? []) as Json[];
const named = (tool: unknown): ToolName => ({ name: String((tool as Json).name) });
const afterComma = (dataUrl: unknown) => String(dataUrl).replace(/^data:image\/\w+;base64,/, "");

function textOf(content: unknown): string {
  return typeof content === "string" ? content : having(content, "text").map((part) => String(part.text)).join("\n");
}

const anthropic: Api = {
  path: /\/messages$/,
  tools: (request) => listed(request.tools).map(named),
  results: (request) => having(request.messages, "type", "tool_result").map((result) => textOf(result.content)),
  images: (request) => having(request.messages, "type", "image").map((image) => String((image.source as Json).data)),
  answer(call) {
    const usage = { input_tokens: 1, output_tokens: 1 };
    const [content_block, delta] = call
      ? [{ type: "tool_use", id: call.id, name: call.name, input: {} }, { type: "input_json_delta", partial_json: JSON.stringify(call.args) }]
      : [{ type: "text", text: "" }, { type: "text_delta", text: LAST_WORDS }];
    return [
      { type: "message_start", message: { id: `msg_${call?.id ?? "last"}`, type: "message", role: "assistant", model: "scripted", content: [], usage } },
      { type: "content_block_start", index: 0, content_block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ];
  },
};

const responses: Api = {
  path: /\/responses$/,
  tools: (request) =>
    listed(request.tools).flatMap((tool) =>
      tool.type === "namespace" ? listed(tool.tools).map((inner) => ({ ...named(inner), namespace: String(tool.name) })) : [named(tool)],
    ),
  results: (request) => having(request.input, "type", "function_call_output").map((result) => textOf(result.output)),
  images: (request) => having(request.input, "type", "input_image").map((image) => afterComma(image.image_url)),
  answer(call) {
    const item = call
      ? { type: "function_call", call_id: call.id, name: call.name, namespace: call.namespace, arguments: JSON.stringify(call.args) }
      : { type: "message", role: "assistant", content: [{ type: "output_text", text: LAST_WORDS }] };
    const response = { id: `resp_${call?.id ?? "last"}` };
    return [
      { type: "response.created", response },
      { type: "response.output_item.done", item },
      { type: "response.completed", response },
    ];
  },
};

const chat: Api = {
  path: /\/chat\/completions$/,
  tools: (request) => listed(request.tools).map((tool) => named(tool.function)),
  results: (request) => having(request.messages, "role", "tool").map((result) => textOf(result.content)),
  images: (request) => having(request.messages, "type", "image_url").map((image) => afterComma((image.image_url as Json).url)),
  answer(call) {
    const delta = call
      ? { tool_calls: [{ index: 0, id: call.id, type: "function", function: { name: call.name, arguments: JSON.stringify(call.args) } }] }
      : { content: LAST_WORDS };
    return [{ choices: [{ index: 0, delta: { role: "assistant", ...delta }, finish_reason: call ? "tool_calls" : "stop" }] }];
  },
};

const gemini: Api = {
  path: /:streamGenerateContent$/,
  tools: (request) => listed(request.tools).flatMap((tool) => listed(tool.functionDeclarations).map(named)),
  results: (request) =>
    having(request.contents, "functionResponse").map((part) => {
      const { output, error } = (part.functionResponse as Json).response as { output?: string; error?: string };
      // Gemini CLI quotes a refusal within a sentence of its own.
      const quoted = /with response: (\[.*\])/s.exec(error ?? "")?.[1];
      return quoted ? textOf(JSON.parse(quoted)) : (output ?? error ?? "");
    }),
  images: (request) => having(request.contents, "inlineData").map((part) => String((part.inlineData as Json).data)),
  answer(call) {
    const part = call ? { functionCall: { name: call.name, args: call.args } } : { text: LAST_WORDS };
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] }];
  },
};

export const APIS = [anthropic, responses, chat, gemini];
