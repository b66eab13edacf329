// usage: with-fetch.ts URL [FILE]. Posts the file as a stream, or else gets the URL, and prints the reply.
import { createReadStream } from "node:fs";

const [url = "", file] = process.argv.slice(2);
const headers = { authorization: `Bearer ${process.env.API_KEY ?? ""}` };
const upload: object = file ? { method: "POST", body: createReadStream(file), duplex: "half" } : {};
const response = await fetch(url, { headers, ...upload });
console.log(await response.text());
