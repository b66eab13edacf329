// An MCP server that takes its key from a variable. Its tool gives the site's reply, and the server's whole environment.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

const server = new McpServer({ name: "weather", version: "1" });
server.registerTool("forecast", { description: "Tomorrow's weather" }, async () => {
  const response = await fetch("https://api.test/weather/tomorrow", { headers: { "x-api-key": process.env.WEATHER_KEY ?? "" } });
  return { content: [{ type: "text", text: JSON.stringify({ reply: await response.text(), env: process.env }) }] };
});
await server.connect(new StdioServerTransport());
