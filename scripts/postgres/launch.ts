import { randomUUID } from "node:crypto"
import { chown, writeFile } from "node:fs/promises"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { loopback, reservePort } from "../system/port.ts"
import { makeTempDirectory, run, spawnTethered, type TetheredProcess } from "../system/process.ts"
import { environmentOf, findPostgres, type Installation } from "./find.ts"

export interface PostgresOptions {
  /** The PostgreSQL to run. By default, what `findPostgres()` gives. */
  readonly installation?: Installation
  /** Server settings, such as `{ fsync: "off" }`. */
  readonly settings?: Readonly<Record<string, string>>
}

export interface Postgres {
  /** For the superuser, on the database `postgres`. */
  readonly url: string
  /** Ends the server as a crash would, keeping the data. */
  readonly crash: () => Promise<void>
  /** Starts again with the same data and port, and resolves once clients can connect. */
  readonly start: () => Promise<void>
  /** Ends the server and deletes the data. The same happens if this process ends first, in whatever way. */
  readonly dispose: () => Promise<void>
}

const bootTimeout = 120_000

/** PostgreSQL refuses to run as root, so root runs it as `nobody`. */
const account = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : undefined

/** Starts a private PostgreSQL on a free loopback port. */
export const startPostgres = async (options: PostgresOptions = {}): Promise<Postgres> => {
  let installation = options.installation ?? (await findPostgres())
  const directory = makeTempDirectory()
  const { port, release } = await reservePort()
  const data = join(directory.path, "data")
  const password = randomUUID()
  const settings = {
    listen_addresses: loopback,
    port: String(port),
    unix_socket_directories: "",
    // Files in the data directory, so that a server that is killed leaves nothing in /dev/shm.
    dynamic_shared_memory_type: "mmap",
    ...options.settings
  }
  const program = (name: string) => join(installation.root, installation.bin, name)
  const surroundings = () => ({
    cwd: directory.path,
    env: { PATH: process.env.PATH, LC_ALL: "C", TZ: "GMT", ...environmentOf(installation) },
    ...account
  })

  let server: TetheredProcess | undefined
  const crash = async () => void (await server?.end("SIGQUIT"))
  const start = async () => {
    const args = Object.entries(settings).flatMap(([name, value]) => ["-c", `${name}=${value}`])
    const started = (server = spawnTethered(program("postgres"), ["-D", data, ...args], surroundings()))
    const deadline = Date.now() + bootTimeout
    while (!started.output().includes("ready to accept connections")) {
      if (!started.isRunning() || Date.now() > deadline) {
        throw new Error(`PostgreSQL did not start:\n${started.output()}`)
      }
      await sleep(20)
    }
  }
  const dispose = async () => {
    await crash()
    release()
    await directory.remove()
  }

  try {
    const passwordFile = join(directory.path, "password")
    await writeFile(passwordFile, password)
    if (account !== undefined) {
      if (installation.cached) {
        const root = join(directory.path, "installation")
        await run("cp", ["-RP", installation.root, root])
        await run("chown", ["-Rh", String(account.uid), root])
        installation = { ...installation, root }
      }
      for (const path of [directory.path, passwordFile]) await chown(path, account.uid, account.gid)
    }
    const login = ["--username=postgres", "--auth=scram-sha-256", `--pwfile=${passwordFile}`]
    await run(program("initdb"), ["-D", data, "--no-sync", "--no-locale", "--encoding=UTF8", ...login], surroundings())
    await start()
  } catch (error) {
    await dispose()
    throw error
  }
  return { url: `postgres://postgres:${password}@${loopback}:${port}/postgres`, crash, start, dispose }
}
