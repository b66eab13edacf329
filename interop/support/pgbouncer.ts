// A real PgBouncer in front of a test's PostgreSQL, with TLS on both sides.
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { join } from "node:path";
import { PASSWORD, type Postgres } from "./postgres.ts";
import { daemon, freePort } from "./system.ts";

/** Gives a function that turns a URL of the server into the same through PgBouncer. */
export async function startPgBouncer(postgres: Postgres, settings: Record<string, string | number>): Promise<(url: string) => string> {
  const port = await freePort();
  const [config, users] = [join(postgres.dir, `pgbouncer-${port}.ini`), join(postgres.dir, "pgbouncer-users")];
  const all = {
    listen_addr: "127.0.0.1",
    listen_port: port,
    unix_socket_dir: "",
    auth_type: "scram-sha-256",
    auth_file: users,
    client_tls_sslmode: "require",
    client_tls_cert_file: join(postgres.dir, "server.pem"),
    client_tls_key_file: join(postgres.dir, "server.key"),
    server_tls_sslmode: "require",
    // It refuses to run as root.
    ...(process.getuid?.() === 0 && { user: "nobody" }),
    ...settings,
  };
  const lines = Object.entries(all).map(([name, value]) => `${name} = ${value}`);
  await writeFile(users, `"sovr" "${PASSWORD}"\n`);
  await writeFile(config, ["[databases]", `* = host=127.0.0.1 port=${postgres.port}`, "[pgbouncer]", ...lines, ""].join("\n"));
  const ready = async () => {
    const socket = connect(port, "127.0.0.1");
    await once(socket, "connect");
    socket.destroy();
  };
  await daemon("pgbouncer", [config], { ready, signal: "SIGKILL" });
  return (url) => url.replace(`localhost:${postgres.port}`, `localhost:${port}`);
}
