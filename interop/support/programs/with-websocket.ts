// usage: with-websocket.ts URL. Node's own WebSocket, which offers compression. It prints each text, and sends binary messages back.
const headers = { authorization: `Bearer ${process.env.API_KEY ?? ""}` };
// The types are those of browsers, which take no headers.
const socket = new WebSocket(process.argv[2] ?? "", { headers } as never);
socket.binaryType = "arraybuffer";
socket.onopen = () => {
  console.log(`opened with [${socket.extensions}]`);
};
socket.onmessage = ({ data }) => {
  if (typeof data === "string") console.log(data);
  else socket.send(data as ArrayBuffer);
};
socket.onclose = ({ code }) => {
  console.log(`closed with ${code}`);
};
