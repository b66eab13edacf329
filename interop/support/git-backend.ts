// `git http-backend`, run as a web server runs a CGI program.
import { spawn } from "node:child_process";
import { pipeline } from "node:stream/promises";
import type { Handler } from "./site.ts";

/** Serves the repositories in `root`. Like the large hosts, it takes a token only as the password of Basic. */
export function gitBackend(root: string, token: string): Handler {
  return async (request, response) => {
    const { method, headers } = request;
    const login = Buffer.from(/^Basic (.*)/.exec(headers.authorization ?? "")?.[1] ?? "", "base64").toString();
    if (!login.endsWith(`:${token}`)) return void response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();

    const { pathname, search } = new URL(request.url ?? "", "https://unnamed");
    const env = {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: root,
      GIT_HTTP_EXPORT_ALL: "1",
      REMOTE_USER: "owner",
      REQUEST_METHOD: method,
      PATH_INFO: pathname,
      QUERY_STRING: search.slice(1),
      CONTENT_TYPE: headers["content-type"],
      HTTP_CONTENT_ENCODING: headers["content-encoding"],
      HTTP_GIT_PROTOCOL: headers["git-protocol"]?.toString(),
    };
    const { stdin, stdout } = spawn("git", ["http-backend"], { env, stdio: ["pipe", "pipe", "inherit"] });
    // It may answer without reading its input.
    request.pipe(stdin.on("error", () => undefined));

    async function* body(output: AsyncIterable<Buffer>) {
      let head: Buffer | undefined = Buffer.alloc(0);
      for await (const chunk of output) {
        if (!head) {
          yield chunk;
          continue;
        }
        head = Buffer.concat([head, chunk]);
        const end = head.indexOf("\r\n\r\n");
        if (end < 0) continue;
        for (const [, name = "", value = ""] of head.toString("latin1", 0, end).matchAll(/^(.+?): (.*)$/gm)) {
          if (name === "Status") response.statusCode = parseInt(value);
          else response.setHeader(name, value);
        }
        yield head.subarray(end + 4);
        head = undefined;
      }
    }
    await pipeline(stdout, body, response);
  };
}
