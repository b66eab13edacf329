// The real embedding model, as install/model.sh left it, and a loopback hub that serves it.
import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, join } from "node:path";
import { serve } from "./system.ts";

const cache =
  process.env.SOVR_INTEROP_CACHE ?? join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "sovr-interop");

export function modelFolder(home = join(cache, "model-home")): string {
  return join(home, "models/all-MiniLM-L6-v2");
}

/** The commit at which the real hub has the files that sovr wants. */
const COMMIT = "751bff37182d3f1213fa05d7196b954e230abad9";

export interface Hub {
  url: string;
  /** Each download: the file's name, and the byte that it started from. */
  downloads: string[];
  /** While this is set, every request gets a 503. */
  down: boolean;
}

/**
 * Like Hugging Face, it redirects to its storage, which honours ranges. `deliver` may cut or delay a body.
 * Only `revision` has the files, as if the main branch had moved on.
 */
export async function startHub(deliver = (body: Buffer) => Promise.resolve(body), revision = COMMIT): Promise<Hub> {
  const hub: Hub = { url: "", downloads: [], down: false };
  hub.url = await serve(({ url = "", headers }, response) => {
    if (hub.down) {
      response.writeHead(503).end();
      return;
    }
    const name = basename(url);
    if (!url.startsWith("/storage/")) {
      response.writeHead(url.includes(`/resolve/${revision}/`) ? 302 : 404, { location: `/storage/${name}` }).end();
      return;
    }
    const from = Number(/\d+/.exec(headers.range ?? "")?.[0] ?? 0);
    hub.downloads.push(`${name} ${from}`);
    void readFile(join(modelFolder(), name)).then(async (whole) => {
      const body = await deliver(whole.subarray(from));
      const head = { "content-length": whole.length - from, connection: "close" };
      response.writeHead(from > 0 ? 206 : 200, head).end(body);
    });
  });
  return hub;
}
