// usage: with-axios.ts PACKAGE URL. Prints the reply.
import type { AxiosStatic } from "axios";

const [name = "", url = ""] = process.argv.slice(2);
const { default: axios } = (await import(name)) as { default: AxiosStatic };
const { data } = await axios.post<unknown>(url, "a note", { headers: { authorization: `Bearer ${process.env.API_KEY ?? ""}` } });
console.log(JSON.stringify(data));
