// A real PostgreSQL with pgvector, a password and a certificate for localhost.
import assert from "node:assert/strict";
import { join } from "node:path";
import { daemon, freePort, run, tempDir } from "./system.ts";

export const PASSWORD = "planted-database-password";

export class Postgres {
  /** The PEM file of the authority that signed its certificate. */
  readonly authority: string;
  /** Its URL with the password, and without a database. */
  readonly url: string;
  readonly port: number;
  readonly dir: string;
  readonly log: string[] = [];
  #stop = () => Promise.resolve();

  private constructor(dir: string, port: number) {
    this.authority = join(dir, "ca.pem");
    this.url = `postgres://sovr:${PASSWORD}@localhost:${port}`;
    this.port = port;
    this.dir = dir;
  }

  static async start(): Promise<Postgres> {
    const server = new Postgres(await tempDir("postgres"), await freePort());
    await server.resume();
    return server;
  }

  /** Makes a database, and returns a URL for it that verifies the certificate. */
  async create(name: string): Promise<string> {
    await this.sql("postgres", `CREATE DATABASE ${name}`);
    return `${this.url}/${name}?sslmode=verify-full&sslrootcert=${this.authority}`;
  }

  async sql(database: string, statement: string): Promise<string> {
    const args = [`${this.url}/${database}`, "--no-psqlrc", "--no-align", "--tuples-only", "--command", statement];
    const { status, stdout, stderr } = await run("psql", args, {});
    assert.equal(status, 0, stderr);
    return stdout.trim();
  }

  /** Stops it without a checkpoint, so that it has to recover from its log. */
  crash(): Promise<void> {
    return this.#stop();
  }

  async resume(): Promise<void> {
    this.#stop = await daemon(join(import.meta.dirname, "postgres.sh"), [this.dir, String(this.port)], {
      env: { ...(process.env as Record<string, string>), PGPASSWORD: PASSWORD },
      output: this.log,
      signal: "SIGQUIT",
      ready: () => this.sql("postgres", "SELECT 1"),
    });
  }
}
